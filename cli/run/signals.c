#include "run/signals.h"

#include "base/lock.h"
#include "base/util.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* So far apart, two deliveries still count as one signal: a scheduler goes through a list. */
#define APART_MS 200
#define NAME "(signals)"

static pid_t child;
/* By signal, on mr_clock_ms, or 0. Shared with the child. */
static uint64_t *arrivals;

/* It must not answer to this program's name and options, or a pkill of those would pass for a
 * signal to the job. */
static _Noreturn void note_arrivals(const sigset_t *watched, const char *command)
{
    size_t room = (size_t)(command - program_invocation_name);
    (void)prctl(PR_SET_NAME, NAME);
    (void)snprintf(program_invocation_name, room, "%-*s", (int)room, NAME);
    for (;;) {
        int number = sigwaitinfo(watched, NULL);
        if (number > 0)
            MR_STORE(arrivals[number], mr_clock_ms());
    }
}

void run_signals_start(const sigset_t *watched, const char *command)
{
    pid_t parent = getpid();
    arrivals = mmap(NULL, NSIG * sizeof *arrivals, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (arrivals == MAP_FAILED || (child = fork()) != 0)
        return;
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(0);
    note_arrivals(watched, command);
}

bool run_signals_reached_job(int number)
{
    uint64_t now = mr_clock_ms();
    for (bool more = child > 0; more; (void)usleep(2000)) {
        more = mr_clock_ms() < now + APART_MS;
        if (MR_LOAD(arrivals[number]) + APART_MS > now)
            return true;
    }
    return false;
}

void run_signals_stop(void)
{
    if (child > 0 && kill(child, SIGKILL) == 0)
        (void)waitpid(child, NULL, 0);
    child = 0;
}
