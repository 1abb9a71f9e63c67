/* Threads of the library's own, for work that is bound by memory. */
#ifndef MR_BASE_THREADS_H
#define MR_BASE_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* How many threads the process may keep busy: the least of the calling thread's affinity and the
 * CPU quotas of its cgroups. At least 1. Reads files, so keep the answer. */
size_t mr_cpu_allowance(void);

/* Starts a thread that takes no asynchronous signals, which are the application's. */
bool mr_thread_start(pthread_t *thread, void *(*body)(void *), void *argument);

#endif
