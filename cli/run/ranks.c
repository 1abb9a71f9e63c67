#include "run/ranks.h"

#include "base/lock.h"
#include "base/memfd.h"
#include "base/util.h"
#include "progress.h"
#include "report/report.h"
#include "report/save.h"
#include "trace/flight.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Most programs end soon after a failure, and then one report is enough. */
#define SETTLE_MS 2000
/* Between the pages of a process that goes on failing. */
#define INTERVAL_MS 60000

typedef struct rank {
    mr_flight_head head;
    run_page *page;
    int recording; /* -1 once its last page has been started */
    int copy;      /* at a failure that has no page yet, or -1 */
    uint64_t due;  /* of that page */
    bool shows_failure;
    pid_t writer; /* or 0 */
} rank;

static bool load(int fd, bool finished, const char *name, trace *out)
{
    struct stat file;
    trace_message error;
    const mr_flight *flight = mmap(NULL, sizeof *flight, PROT_READ, MAP_SHARED, fd, 0);
    if (flight == MAP_FAILED || fstat(fd, &file) != 0)
        cli_complain("cannot read the recording of %s: %s", name, strerror(errno));
    else if (!trace_load_flight(flight, (size_t)file.st_size, finished, name, out, &error))
        cli_complain("no report of %s", error.text);
    else
        return true;
    return false;
}

/* False, with no text, if the process ended well. Only its parent learns which signal ended it. */
static bool describe_ending(const run_ranks *ranks, const rank *one, char *text, size_t size)
{
    mr_flight_head head;
    int status;
    if (one->head.process == ranks->command && ranks->command_status != NULL) {
        status = *ranks->command_status;
    } else if (pread(one->recording, &head, sizeof head, 0) == sizeof head && head.has_exited) {
        status = W_EXITCODE(head.exit_status & 0xff, 0);
    } else {
        (void)snprintf(text, size, "The process died, or left by _exit() or exec().");
        return true;
    }
    if (WIFSIGNALED(status))
        (void)snprintf(text, size, "The process died of signal %d (%s).", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    else if (status != 0)
        (void)snprintf(text, size, "The process failed with exit status %d.", WEXITSTATUS(status));
    return status != 0;
}

/* Runs in a process of its own. The lines go out in one write, since other ranks print too. */
static void write_page(const run_ranks *ranks, const rank *one, bool ended)
{
    char ending[96];
    char name[48];
    char *lines = NULL;
    size_t length = 0;
    trace source = {0};
    int used = one->head.rank >= 0 ? snprintf(name, sizeof name, "rank %d, ", one->head.rank) : 0;
    (void)snprintf(name + used, sizeof name - (size_t)used, "process %d", one->head.process);
    bool runs = mr_memfd_locked(one->recording, 0, 1);
    bool failed = ended && !runs && describe_ending(ranks, one, ending, sizeof ending);
    bool loaded = ended && load(one->recording, !runs && !failed, name, &source);
    /* A page of a failure gives way only to another such. */
    if (source.failure_count == 0 && one->copy >= 0)
        loaded = load(one->copy, false, name, &source);
    else if (source.failure_count == 0 && one->shows_failure)
        loaded = false;
    FILE *text = open_memstream(&lines, &length);
    /* It would show progress on the program's terminal. */
    cli_progress_hide();
    if (text == NULL)
        return;
    (void)fprintf(text, "moorage: %s%s:\n", name, runs ? ", which still runs" : "");
    if (failed)
        (void)fprintf(text, "%s\n", ending);
    mr_flight_head head;
    if (pread(one->recording, &head, sizeof head, 0) == sizeof head && head.lacks_texts)
        (void)fputs("It had too many different stacks, so its later blocks have no holder.\n",
                    text);
    const char *page = page_is_other_file(one->page->name) ? NULL : one->page->name;
    if (loaded && report_loaded(&source, name, failed ? ending : NULL, page, text) == CLI_OK)
        (void)fprintf(text,
                      page != NULL ? "The whole report is in %s.\n"
                                   : "There is no page, since %s exists and is not a report.\n",
                      one->page->name);
    else if (!loaded && one->shows_failure)
        (void)fprintf(text, "The report of its last failed allocation is in %s.\n",
                      one->page->name);
    bool wanted = loaded ? ended || !one->shows_failure : one->shows_failure;
    if (fclose(text) == 0 && wanted)
        (void)!write(STDERR_FILENO, lines, length);
}

static void replace_copy(rank *one, int fd)
{
    if (one->copy >= 0)
        (void)close(one->copy);
    one->copy = fd;
}

static void start_page(const run_ranks *ranks, rank *one, bool ended)
{
    pid_t writer = fork();
    if (writer == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        write_page(ranks, one, ended);
        _exit(0);
    }
    if (writer < 0)
        cli_complain("cannot write %s: %s", one->page->name, strerror(errno));
    one->writer = writer > 0 ? writer : 0;
    one->shows_failure |= one->copy >= 0;
    one->due = mr_clock_ms() + INTERVAL_MS;
    replace_copy(one, -1);
    if (ended) {
        bool failed = describe_ending(ranks, one, NULL, 0);
        one->page->outcome = one->shows_failure ? RUN_RAN_OUT
                             : failed           ? RUN_ENDED_BADLY
                                                : RUN_ENDED_WELL;
        (void)close(one->recording);
        one->recording = -1;
    }
}

static bool add_rank(run_ranks *ranks, const mr_flight_head *head, int fd)
{
    rank *one = malloc(sizeof *one);
    run_page *page = run_pages_add(&ranks->pages, head->rank, head->process);
    if (one == NULL || page == NULL || mr_vector_push(&ranks->open, one) != MOOR_OK) {
        cli_complain("out of memory");
        free(one);
        return false;
    }
    *one = (rank){.head = *head, .page = page, .recording = fd, .copy = -1};
    return true;
}

static bool add_copy(run_ranks *ranks, const mr_flight_head *head, int fd)
{
    for (size_t i = 0; i < ranks->open.count; i++) {
        rank *one = ranks->open.items[i];
        if (one->head.process != head->process || one->head.began != head->began)
            continue;
        if (one->copy < 0)
            one->due = mr_max(one->due, mr_clock_ms() + SETTLE_MS);
        replace_copy(one, fd);
        return true;
    }
    return false;
}

void run_ranks_receive(run_ranks *ranks, int fd)
{
    mr_flight_head head;
    bool known = mr_memfd_page_if_holding(fd, 0, MR_FLIGHT_LEAST_SIZE) != 0 &&
                 pread(fd, &head, sizeof head, 0) == sizeof head && head.magic == MR_FLIGHT_MAGIC;
    if (!known)
        cli_complain("a process gets no report, since it has another version of Moorage");
    if (!known || !(head.is_copy ? add_copy : add_rank)(ranks, &head, fd))
        (void)close(fd);
}

/* The command's memory goes some time before its status comes. */
static bool has_ended(const run_ranks *ranks, const rank *one)
{
    return (one->head.process != ranks->command || ranks->command_status != NULL) &&
           !mr_memfd_locked(one->recording, 0, 1);
}

void run_ranks_attend(run_ranks *ranks, bool last_call)
{
    for (size_t i = 0; i < ranks->open.count; i++) {
        rank *one = ranks->open.items[i];
        int status = 0;
        if (one->writer != 0 && waitpid(one->writer, &status, WNOHANG) == 0)
            continue;
        if (WIFSIGNALED(status))
            cli_complain("the writing of %s was cut short: %s", one->page->name,
                         strsignal(WTERMSIG(status)));
        one->writer = 0;
        if (one->recording < 0) {
            replace_copy(one, -1);
            run_pages_finish(&ranks->pages, one->page);
            free(one);
            mr_vector_remove(&ranks->open, i--);
        } else if (last_call || has_ended(ranks, one)) {
            start_page(ranks, one, true);
        } else if (one->copy >= 0 && mr_clock_ms() >= one->due) {
            start_page(ranks, one, false);
        }
    }
}
