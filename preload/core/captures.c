#include "preload/core/captures.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* The stream on which a capture began. The per-thread handle names one for each thread and context.
 */
typedef struct origin {
    struct origin *next;
    const void *stream;
    const void *context;
    pthread_t thread;
} origin;

/* Guards the list. Innermost. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static origin *origins;

/* Each side raises its own count and then reads the other's, so the two never overlap. */
static atomic_uint captures;
static atomic_uint synchronising;

bool pre_capturing(void)
{
    return captures != 0;
}

bool pre_captures_hold(void)
{
    synchronising++;
    bool alone = captures == 0;
    if (!alone)
        synchronising--;
    return alone;
}

void pre_captures_release(void)
{
    synchronising--;
}

void pre_capture_announce(void)
{
    captures++;
    while (synchronising != 0)
        (void)nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

/* With no memory for its record the capture counts for good, which costs only speed. */
void pre_capture_begun(bool succeeded, const void *stream, const void *context)
{
    if (!succeeded) {
        captures--;
        return;
    }
    origin *fresh = malloc(sizeof *fresh);
    if (fresh == NULL)
        return;
    (void)pthread_mutex_lock(&lock);
    *fresh = (origin){origins, stream, context, pthread_self()};
    origins = fresh;
    (void)pthread_mutex_unlock(&lock);
}

static bool began_on(const origin *capture, const void *stream, const void *context)
{
    return capture->stream == stream &&
           (stream != PRE_THREADS_STREAM ||
            (capture->context == context && pthread_equal(capture->thread, pthread_self())));
}

void pre_captures_forget(const void *stream, const void *context)
{
    (void)pthread_mutex_lock(&lock);
    for (origin **link = &origins; *link != NULL;) {
        origin *each = *link;
        if (stream != NULL ? began_on(each, stream, context) : each->context == context) {
            *link = each->next;
            free(each);
            captures--;
        } else {
            link = &each->next;
        }
    }
    (void)pthread_mutex_unlock(&lock);
}
