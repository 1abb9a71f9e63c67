/* `moorage selftest`: its arguments, its report and its exit status. */
#include "base/kind.h"
#include "command.h"
#include "selftest/checks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static const char help[] =
    "Usage: moorage selftest [--backend B] [--device N] [CHECK...]\n"
    "\n"
    "Tries each of Moorage's capabilities on each device, with real bytes, and prints\n"
    "a report to send in. It takes up to 256 MiB on a device. The report has versions\n"
    "and results, and names neither you nor the machine. CHECK is a name from it.\n"
    "\n"
    "Options:\n"
    "  --backend B  cuda, hip, ascend, host or sim. Default: MOORAGE_BACKEND, else\n"
    "               the installed driver, else host\n"
    "  --device N   only this device\n"
    "  -h, --help   show this text\n"
    "\n"
    "Exit status: 0; 1 if a check failed; 2 for an unusable argument or backend.\n"
    "\n"
    "Examples:\n"
    "  moorage selftest > report.txt\n"
    "  moorage selftest --backend hip --device 1 page-moves sleep\n";

#define ALL_DEVICES (-1)

typedef struct request {
    moor_options options;
    int device;
    char **names;
    int name_count;
} request;

typedef struct tally {
    size_t passed;
    size_t skipped;
    size_t failed;
} tally;

static bool is_wanted(const request *asked, const char *name)
{
    for (int i = 0; i < asked->name_count; i++) {
        if (strcmp(asked->names[i], name) == 0)
            return true;
    }
    return asked->name_count == 0;
}

static bool are_all_known(const request *asked)
{
    for (int i = 0; i < asked->name_count; i++) {
        const selftest_check *check = selftest_checks;
        while (check->name != NULL && strcmp(check->name, asked->names[i]) != 0)
            check++;
        if (check->name == NULL) {
            cli_complain("no check is named \"%s\"; moorage selftest lists them", asked->names[i]);
            return false;
        }
    }
    return true;
}

static void describe(moor_context *context)
{
    struct utsname system = {0};
    char version[MOOR_VERSION_SIZE];
    (void)uname(&system);
    printf("Moorage %s on Linux %s, %s, with pages of %d bytes\n", moor_version(), system.release,
           system.machine, getpagesize());
    bool known = moor_driver_version(context, version, sizeof version) == MOOR_OK;
    printf("Backend %s, driver %s, devices: %d\nKinds:", moor_backend_name(context),
           known ? version : "unknown", moor_device_count(context));
    for (moor_kind kind = MOOR_DEVICE; kind < MR_KINDS; kind++) {
        if (moor_backend_kinds(context) & MR_KIND_BIT(kind))
            printf(" %s", moor_kind_name(kind));
    }
    printf("\n");
}

static void try_check(const request *asked, const selftest_check *check, selftest_run run,
                      tally *counts)
{
    char message[MR_MESSAGE_SIZE];
    /* Out first, so that a crash or a hang in the driver shows where it was. */
    printf("  %-13s", check->name);
    (void)fflush(stdout);
    moor_status status = moor_open(&asked->options, &run.context);
    if (status == MOOR_OK)
        status = check->run(&run);
    (void)snprintf(message, sizeof message, "%s", moor_error_message());
    moor_status closed = moor_close(run.context);
    if (status == MOOR_OK && closed != MOOR_OK) {
        status = closed;
        run.call = "moor_close";
        (void)snprintf(message, sizeof message, "%s", moor_error_message());
    }
    if (status != MOOR_OK && run.call != NULL)
        printf("FAILED   %s gave %s: %s\n", run.call, moor_status_name(status), message);
    else if (status != MOOR_OK)
        printf("FAILED   %s\n", message);
    else
        printf("%s  %s\n", run.skipped != NULL ? "skipped" : "ok     ",
               run.skipped != NULL ? run.skipped : check->claim);
    ++*(status != MOOR_OK ? &counts->failed : run.skipped ? &counts->skipped : &counts->passed);
}

/* One context stays open throughout, so that the driver starts a device only once. */
static cli_exit try_all(const request *asked, moor_context *context, char *scratch)
{
    tally counts = {0};
    describe(context);
    for (int device = 0; device < moor_device_count(context); device++) {
        moor_pool *pool;
        if (asked->device != ALL_DEVICES && asked->device != device)
            continue;
        printf("\nDevice %d\n", device);
        (void)moor_pool_default(context, MOOR_DEVICE, device, &pool);
        for (const selftest_check *check = selftest_checks; check->name != NULL; check++) {
            if (is_wanted(asked, check->name))
                try_check(asked, check, (selftest_run){.device = device, .scratch = scratch},
                          &counts);
        }
    }
    printf("\n%zu passed, %zu skipped, %zu failed\n", counts.passed, counts.skipped, counts.failed);
    return counts.failed != 0 ? CLI_FAILED : CLI_OK;
}

static cli_exit run(const request *asked)
{
    static _Alignas(uint64_t) char scratch[SELFTEST_SCRATCH];
    moor_context *context = NULL;
    cli_exit result = CLI_UNUSABLE;
    if (moor_open(&asked->options, &context) != MOOR_OK)
        cli_complain("%s", moor_error_message());
    else if (asked->device >= moor_device_count(context))
        cli_complain("there is no device %d; the %s backend has %d", asked->device,
                     moor_backend_name(context), moor_device_count(context));
    else
        result = try_all(asked, context, scratch);
    (void)moor_close(context);
    return result;
}

static bool parse_device(const char *text, int *device)
{
    char *end;
    long number = strtol(text, &end, 10);
    *device = (int)number;
    if (end != text && *end == '\0' && number >= 0 && number == *device)
        return true;
    cli_complain("--device takes a number from 0 on, not \"%s\"", text);
    return false;
}

cli_exit cli_selftest(int argc, char **argv)
{
    static const struct option options[] = {
        {"backend", required_argument, NULL, 'b'},
        {"device", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    request asked = {MOOR_OPTIONS_INIT, .device = ALL_DEVICES};
    for (int option; (option = cli_next_option(argc, argv, "h", options)) != -1;) {
        if (option == 'h') {
            (void)fputs(help, stdout);
            return CLI_OK;
        }
        if (option == 'b')
            asked.options.backend = optarg;
        else if (option != 'd' || !parse_device(optarg, &asked.device))
            return CLI_UNUSABLE;
    }
    asked.names = argv + optind;
    asked.name_count = argc - optind;
    return are_all_known(&asked) ? run(&asked) : CLI_UNUSABLE;
}
