/* `moorage top`: its arguments, and the screen. */
#include "command.h"
#include "top/print.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const char help[] =
    "Usage: moorage top [OPTION] [PID...]\n"
    "\n"
    "Shows what each of your processes holds through Moorage, by device, client and\n"
    "tag: what is live, cached, pinned, asleep and spilled. On a terminal it updates\n"
    "the table every second until you press Ctrl-C. A PID shows only that process.\n"
    "\n"
    "Options:\n"
    "  --once        print the table once, as when the output is no terminal\n"
    "  --json        print one JSON object instead\n"
    "  --prometheus  print Prometheus's text format instead\n"
    "  -h, --help    show this text\n"
    "\n"
    "Exit status: 0; 1 if a PID is not a process of yours on Moorage; 2 if an\n"
    "argument is unusable.\n"
    "\n"
    "Examples:\n"
    "  moorage top\n"
    "  moorage top --json | jq '.processes[].tags'\n"
    "  moorage top --prometheus > moorage.tmp && mv moorage.tmp moorage.prom\n";

typedef void printer(FILE *out, const mr_vector *processes);

/* Lines are overwritten in place, since clearing the screen first would flicker. */
static void draw(const char *text)
{
    struct winsize screen = {0};
    (void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
    size_t rows = screen.ws_row > 2 ? screen.ws_row - 2U : SIZE_MAX;
    size_t columns = screen.ws_col != 0 ? screen.ws_col : SIZE_MAX;
    (void)fputs("\033[H", stdout);
    for (; *text != '\0' && rows != 0; text++, rows--) {
        (void)fputs("\033[K", stdout);
        for (size_t column = 0; *text != '\n'; text++) {
            column += (*text & 0xc0) != 0x80;
            if (column <= columns)
                (void)putchar(*text);
        }
        (void)putchar('\n');
    }
    printf("\033[J%s", *text != '\0' ? "(moorage top --once shows the rest)\n" : "");
}

static bool show_on_screen(const mr_vector *processes)
{
    char *text = NULL;
    size_t length = 0;
    FILE *page = open_memstream(&text, &length);
    if (page != NULL)
        top_print_table(page, processes);
    bool whole = page != NULL && fclose(page) == 0;
    if (whole)
        draw(text);
    else
        cli_complain("out of memory");
    free(text);
    return whole && fflush(stdout) == 0;
}

static bool all_found(const pid_t *wanted, size_t count, const mr_vector *processes)
{
    bool all = true;
    for (const pid_t *pid = wanted; pid != wanted + count; pid++) {
        bool found = false;
        for (size_t i = 0; i < processes->count; i++)
            found |= ((const top_process *)processes->items[i])->pid == *pid;
        if (!found)
            cli_complain("%d is no process of yours that uses a device through Moorage", *pid);
        all &= found;
    }
    return all;
}

/* Without a printer it goes on until a failure or a signal. */
static cli_exit show(const pid_t *wanted, size_t count, printer *print)
{
    for (;;) {
        mr_vector processes = {0};
        bool well = top_survey(wanted, count, &processes);
        /* The screen outlasts some of its processes, but not all. */
        if (well && print == NULL && (count == 0 || processes.count != 0)) {
            well = show_on_screen(&processes);
        } else if (well) {
            if (print != NULL && (print != top_print_table || count == 0 || processes.count != 0))
                print(stdout, &processes);
            well = all_found(wanted, count, &processes);
        }
        top_forget(&processes);
        if (!well || print != NULL)
            return well ? CLI_OK : CLI_FAILED;
        (void)sleep(1);
    }
}

static bool parse_pid(const char *text, pid_t *pid)
{
    char *end;
    long number = strtol(text, &end, 10);
    *pid = (pid_t)number;
    if (*end == '\0' && number > 0 && number <= INT_MAX)
        return true;
    cli_complain("top takes ids of processes, not \"%s\"; see moorage top --help", text);
    return false;
}

cli_exit cli_top(int argc, char **argv)
{
    static const struct option options[] = {
        {"once", no_argument, NULL, 'o'},
        {"json", no_argument, NULL, 'j'},
        {"prometheus", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    bool once = !isatty(STDOUT_FILENO);
    printer *print = NULL;
    for (int option; (option = cli_next_option(argc, argv, "h", options)) != -1;) {
        if (option == 'h')
            (void)fputs(help, stdout);
        if (option == 'h' || option == '?')
            return option == 'h' ? CLI_OK : CLI_UNUSABLE;
        once = true;
        if (option == 'o')
            continue;
        if (print != NULL) {
            cli_complain("top takes only one of --json and --prometheus");
            return CLI_UNUSABLE;
        }
        print = option == 'j' ? top_print_json : top_print_prometheus;
    }
    size_t count = (size_t)(argc - optind);
    pid_t *wanted = calloc(count + 1, sizeof *wanted);
    bool usable = wanted != NULL;
    if (!usable)
        cli_complain("out of memory");
    for (size_t i = 0; i < count && usable; i++)
        usable = parse_pid(argv[optind + (int)i], &wanted[i]);
    if (print == NULL && once)
        print = top_print_table;
    cli_exit result = usable ? show(wanted, count, print) : CLI_UNUSABLE;
    free(wanted);
    return result;
}
