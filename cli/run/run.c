/* `moorage run`: becomes another program, with Moorage's settings in its environment. */
#include "base/settings.h"
#include "command.h"
#include "record/clock.h"
#include "record/file.h"
#include "run/hooks.h"
#include "run/reporter.h"
#include "variables.h"

#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As a shell reports them. */
#define CANNOT_EXECUTE 126
#define NOT_FOUND 127

static const char help[] =
    "Usage: moorage run [OPTION...] -- COMMAND [ARGUMENT...]\n"
    "\n"
    "Runs COMMAND and its children on Moorage. A preloaded library serves their GPU\n"
    "allocations and large pageable copies, and says at their exit what it served.\n"
    "PyTorch gets Moorage as its allocator if the Python package is installed.\n"
    "\n"
    "Options:\n"
    "  --no-preload  leave the driver's calls alone\n"
    "  --strict      end the program with status 69 if an allocation goes to the\n"
    "                driver, or the adapter for PyTorch cannot be installed\n"
    "  --spill SIZE  when a device is full, allocate up to SIZE more in RAM\n"
    "  --trace FILE  record every allocation, for moorage report and moorage replay.\n"
    "                %p in FILE stands for the process id. Without it, the first\n"
    "                process writes FILE, and the others write FILE.PID\n"
    "  --report FILE write the page of moorage report for each process when it runs\n"
    "                out of memory, crashes or ends, and print its main findings\n"
    "  -h, --help    show this text\n"
    "\n"
    "Exit status: that of COMMAND; 2 if an argument is unusable; 126 if COMMAND\n"
    "cannot be started, and 127 if it is not found.\n"
    "\n"
    "Examples:\n"
    "  moorage run -- ./solver\n"
    "  moorage run --trace train.trace -- ./train --epochs 1\n"
    "  moorage run --trace rank-%p.trace -- mpirun -n 8 ./solver\n";

/* Better now than from a warning lost in the program's output. A name with %p or %% is left to the
 * library, which knows what they become. */
static bool may_write(const char *file)
{
    char copy[PATH_MAX];
    struct stat info;
    (void)snprintf(copy, sizeof copy, "%s", file);
    bool exists = stat(file, &info) == 0;
    const char *needed = exists ? file : dirname(copy);
    if (exists && !S_ISREG(info.st_mode))
        cli_complain("cannot record to %s: it is not a regular file", file);
    else if (mr_record_is_other_file(file))
        cli_complain("--trace would replace %s, which is not a recording; choose another name, or "
                     "remove that file",
                     file);
    else if (strchr(needed, '%') == NULL && access(needed, W_OK) != 0)
        cli_complain("cannot record to %s: %s", file, strerror(errno));
    else
        return true;
    return false;
}

/* The name is made absolute, since the program or its children may change directory. */
static bool set_trace(const char *file)
{
    char pattern[MR_RECORD_PATTERN_SIZE];
    if (*file == '\0' || strcmp(file, "--") == 0 || strlen(file) >= PATH_MAX) {
        cli_complain("--trace takes the name of a file");
        return false;
    }
    mr_record_make_absolute(file, pattern);
    /* Another file starts a run of its own. */
    const char *outer = getenv("MOORAGE_TRACE");
    if (outer == NULL || strcmp(outer, pattern) != 0)
        (void)unsetenv("MOORAGE_TRACE_SINCE");
    return may_write(file) && cli_set_variable("MOORAGE_TRACE", pattern);
}

/* No process of this run then replaces what an earlier one of it has recorded. A run inside
 * another is a part of it. */
static bool mark_start(void)
{
    char now[24];
    const char *outer = getenv("MOORAGE_TRACE_SINCE");
    if (outer != NULL && *outer != '\0')
        return true;
    (void)snprintf(now, sizeof now, "%" PRIu64, mr_record_nanoseconds(CLOCK_REALTIME));
    return cli_set_variable("MOORAGE_TRACE_SINCE", now);
}

static void warn_of_misspellings(void)
{
    for (char **entry = environ; *entry != NULL; entry++) {
        const char *nearest = cli_misspelt(*entry);
        if (nearest != NULL)
            cli_complain("warning: nothing reads %.*s; the nearest name is %s",
                         (int)strcspn(*entry, "="), *entry, nearest);
    }
}

/* The preload could only leave the program to the driver, and a mistyped limit would bound nothing.
 */
static bool check_settings(void)
{
    mr_settings settings;
    bool usable = mr_settings_read(NULL, &settings) == MOOR_OK;
    if (!usable)
        cli_complain("%s", moor_error_message());
    return usable;
}

/* A command that was copied without its other files still runs the program, unless it is strict. */
static bool hook(bool preload)
{
    const char *strict = getenv("MOORAGE_STRICT");
    bool driver = preload ? cli_hook_driver() : cli_unhook_driver();
    bool python = cli_hook_python();
    return (driver && python) || strict == NULL || *strict != '1';
}

static bool apply(int option, bool *preload)
{
    switch (option) {
    case 't':
        return set_trace(optarg);
    case 'r':
        return cli_set_spill(optarg);
    case 'n':
        *preload = false;
        return true;
    case 's':
        return cli_set_variable("MOORAGE_STRICT", "1");
    default:
        return false;
    }
}

cli_exit cli_run(int argc, char **argv)
{
    static const struct option options[] = {
        {"trace", required_argument, NULL, 't'},
        {"no-preload", no_argument, NULL, 'n'},
        {"strict", no_argument, NULL, 's'},
        {"spill", required_argument, NULL, 'r'},
        {"report", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    const char *page = NULL;
    bool preload = true;
    /* The + leaves all after the command's name to the command. */
    for (int option; (option = cli_next_option(argc, argv, "+h", options)) != -1;) {
        if (option == 'h') {
            (void)fputs(help, stdout);
            return CLI_OK;
        }
        if (option == 'o')
            page = optarg;
        else if (!apply(option, &preload))
            return CLI_UNUSABLE;
    }
    if (optind == argc) {
        cli_complain("run needs a command; see moorage run --help");
        return CLI_UNUSABLE;
    }
    warn_of_misspellings();
    /* NCCL would register captured buffers, which it cannot do for all ranks alike on pages. */
    if (getenv("NCCL_GRAPH_REGISTER") == NULL && !cli_set_variable("NCCL_GRAPH_REGISTER", "0"))
        return CLI_UNUSABLE;
    if (getenv("MOORAGE_TRACE") != NULL && !mark_start())
        return CLI_UNUSABLE;
    if (!check_settings() || !hook(preload))
        return CLI_UNUSABLE;
    if (page != NULL && !cli_start_reporter(page, argv[optind]))
        return CLI_UNUSABLE;
    (void)execvp(argv[optind], argv + optind);
    int error = errno;
    cli_complain("cannot run %s: %s", argv[optind], strerror(error));
    exit(error == ENOENT ? NOT_FOUND : CANNOT_EXECUTE);
}
