/* `moorage doctor`: its arguments, and its exit status. */
#include "command.h"
#include "doctor/checks.h"

static const char help[] =
    "Usage: moorage doctor [--json]\n"
    "\n"
    "Shows the driver, devices, NUMA nodes, huge pages, limits and RDMA NICs that\n"
    "this process finds, what each means for Moorage, and how to fix what is wrong.\n"
    "It changes nothing and takes no memory on a device. Run it where your program\n"
    "runs: in the same container or job, as the same user.\n"
    "\n"
    "Options:\n"
    "  --json      print one JSON object instead\n"
    "  -h, --help  show this text\n"
    "\n"
    "Exit status: 0, also with warnings; 1 if it found a problem that will make\n"
    "Moorage fail; 2 if an argument is unusable.\n"
    "\n"
    "Examples:\n"
    "  moorage doctor\n"
    "  moorage doctor --json | jq '.findings[] | select(.fix)'\n";

cli_exit cli_doctor(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    doctor_output output = {.out = stdout};
    for (int option; (option = cli_next_option(argc, argv, "h", options)) != -1;) {
        if (option == 'h')
            (void)fputs(help, stdout);
        if (option != 'j')
            return option == 'h' ? CLI_OK : CLI_UNUSABLE;
        output.json = true;
    }
    if (optind != argc) {
        cli_complain("doctor does not take \"%s\"; see moorage doctor --help", argv[optind]);
        return CLI_UNUSABLE;
    }
    doctor_check_all(&output);
    return output.counts[DOCTOR_PROBLEM] != 0 ? CLI_FAILED : CLI_OK;
}
