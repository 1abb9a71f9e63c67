#include "base/threads.h"

#include "base/system.h"
#include "base/util.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>

/* CPUs' worth, rounded up, or SIZE_MAX. */
static size_t quota_of(const mr_cgroup *cgroup)
{
    size_t quota = 0;
    size_t period = 0;
    if (!cgroup->unified) {
        (void)mr_system_number(cgroup->folder, "cpu.cfs_quota_us", "", &quota);
        (void)mr_system_number(cgroup->folder, "cpu.cfs_period_us", "", &period);
    } else {
        char line[64];
        char *rest;
        FILE *file = mr_system_open(cgroup->folder, "cpu.max");
        if (file == NULL)
            return SIZE_MAX;
        if (fgets(line, sizeof line, file) != NULL) {
            quota = strtoull(line, &rest, 10);
            period = strtoull(rest, NULL, 10);
        }
        (void)fclose(file);
    }
    return quota != 0 && period != 0 ? (quota + period - 1) / period : SIZE_MAX;
}

size_t mr_cpu_allowance(void)
{
    cpu_set_t sets[8]; /* one holds only 1,024 CPUs */
    mr_cgroup cgroup;
    size_t allowance = 1;
    if (sched_getaffinity(0, sizeof sets, sets) == 0)
        allowance = (size_t)CPU_COUNT_S(sizeof sets, sets);
    for (bool more = mr_cgroup_find("cpu", &cgroup); more; more = mr_cgroup_parent(&cgroup))
        allowance = mr_min(allowance, quota_of(&cgroup));
    return mr_max(allowance, 1);
}

bool mr_thread_start(pthread_t *thread, void *(*body)(void *), void *argument)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigset_t former;
    (void)sigfillset(&blocked);
    for (size_t i = 0; i < MR_COUNT(faults); i++)
        (void)sigdelset(&blocked, faults[i]);
    (void)pthread_sigmask(SIG_SETMASK, &blocked, &former);
    bool started = pthread_create(thread, NULL, body, argument) == 0;
    (void)pthread_sigmask(SIG_SETMASK, &former, NULL);
    return started;
}
