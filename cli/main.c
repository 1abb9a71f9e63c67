#include "command.h"

#include <moorage/moorage.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name;
    const char *summary;
    cli_exit (*run)(int argc, char **argv);
} commands[] = {
    {"run", "start a program, and record its allocations", cli_run},
    {"report", "write a web page that shows where a trace's memory went", cli_report},
    {"replay", "serve a trace's allocations, and show the memory and time it took", cli_replay},
    {"top", "show what your running processes hold", cli_top},
    {"doctor", "check this machine's driver, devices and limits", cli_doctor},
    {"selftest", "try every capability on this machine's devices", cli_selftest},
    {NULL, NULL, NULL},
};

static void print_help(FILE *out)
{
    (void)fputs("Usage: moorage COMMAND [ARGUMENT...]\n"
                "       moorage --help | --version\n"
                "\n"
                "Commands:\n",
                out);
    for (const struct command *command = commands; command->name != NULL; command++)
        (void)fprintf(out, "  %-9s %s\n", command->name, command->summary);
    (void)fputs("\n"
                "Examples:\n"
                "  moorage run --trace train.trace -- ./train\n"
                "  moorage report snapshot.pickle -o memory.html\n"
                "  moorage replay traces/gpt2_train.csv.gz --limit 40GiB\n"
                "  moorage top\n"
                "  moorage doctor\n"
                "\n"
                "See moorage COMMAND --help, or man moorage.\n",
                out);
}

static cli_exit dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return CLI_UNUSABLE;
    }
    /* `moorage help COMMAND` is `moorage COMMAND --help`. */
    if (argc == 3 && strcmp(argv[1], "help") == 0) {
        argv[1] = argv[2];
        argv[2] = "--help";
    }
    const char *word = argv[1];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_help(stdout);
        return CLI_OK;
    }
    if (strcmp(word, "--version") == 0) {
        printf("moorage %s\n", moor_version());
        return CLI_OK;
    }
    for (const struct command *command = commands; command->name != NULL; command++) {
        if (strcmp(word, command->name) == 0)
            return command->run(argc - 1, argv + 1);
    }
    cli_complain("\"%s\" is not a command; see moorage --help", word);
    return CLI_UNUSABLE;
}

int main(int argc, char **argv)
{
    cli_exit result = dispatch(argc, argv);
    /* A script must not take half an answer for a whole one. */
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_complain("cannot write the output: %s", strerror(errno));
        return CLI_FAILED;
    }
    return (int)result;
}
