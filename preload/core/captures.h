/* The graph captures that are under way. A wait for the whole device ruins them in any mode. */
#ifndef PRELOAD_CORE_CAPTURES_H
#define PRELOAD_CORE_CAPTURES_H

#include <stdbool.h>

/* Every vendor's handle for the calling thread's default stream. */
#define PRE_THREADS_STREAM ((void *)2)

/* Whether any thread of the process is capturing. */
bool pre_capturing(void);

/* True if there is no capture, and then none begins until the thread releases them. */
bool pre_captures_hold(void);
void pre_captures_release(void);

/* These go before and after the driver's call. `context` tells a thread's default streams apart. */
void pre_capture_announce(void);
void pre_capture_begun(bool succeeded, const void *stream, const void *context);

/* Forgets the captures that began on that stream or, if it is NULL, in that context. */
void pre_captures_forget(const void *stream, const void *context);

#endif
