#include "preload/captures.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

/* The stream on which a capture began. The per-thread handle names one for each thread and context.
 */
typedef struct origin {
    struct origin *next;
    mr_cu_stream stream;
    mr_cu_context context;
    pthread_t thread;
} origin;

/* Guards the list. Innermost. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static origin *origins;

/* cuCtxSynchronize ruins a capture in any mode. Each side raises its own count and then reads the
 * other's, so the two never overlap. */
static atomic_uint captures;
static atomic_uint synchronising;

bool pre_capturing(void)
{
    return captures != 0;
}

bool pre_stream_unfit(mr_cu_stream stream)
{
    mr_cu_capture_status status = MR_CU_STATUS_NONE;
    return DRIVER(cuStreamIsCapturing)(stream, &status) != MR_CU_SUCCESS ||
           status != MR_CU_STATUS_NONE;
}

static mr_cu_result free_a_byte(void)
{
    mr_cu_address address;
    void *pointer;
    mr_cu_result result = DRIVER(cuMemAlloc_v2)(&address, 1);
    if (result != MR_CU_OUT_OF_MEMORY)
        return result == MR_CU_SUCCESS ? DRIVER(cuMemFree_v2)(address) : result;
    result = DRIVER(cuMemHostAlloc)(&pointer, 1, MR_CU_HOST_PORTABLE);
    return result == MR_CU_SUCCESS ? DRIVER(cuMemFreeHost)(pointer) : result;
}

mr_cu_result pre_wait_as_free(void)
{
    synchronising++;
    bool alone = captures == 0;
    mr_cu_result result = alone ? DRIVER(cuCtxSynchronize)() : MR_CU_SUCCESS;
    synchronising--;
    return alone ? result : free_a_byte();
}

/* ---- Beginning ---- */

static void announce(void)
{
    captures++;
    while (synchronising != 0)
        (void)nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}

static origin origin_of(mr_cu_stream stream)
{
    origin here = {.stream = stream, .thread = pthread_self()};
    (void)DRIVER(cuCtxGetCurrent)(&here.context);
    return here;
}

/* With no memory for its record the capture counts for good, which costs only speed. */
static mr_cu_result begun(mr_cu_result result, mr_cu_stream stream)
{
    if (result != MR_CU_SUCCESS) {
        captures--;
        return result;
    }
    origin *fresh = malloc(sizeof *fresh);
    if (fresh != NULL) {
        *fresh = origin_of(stream);
        (void)pthread_mutex_lock(&lock);
        fresh->next = origins;
        origins = fresh;
        (void)pthread_mutex_unlock(&lock);
    }
    return result;
}

mr_cu_result cuStreamBeginCapture(mr_cu_stream stream)
{
    announce();
    return begun(DRIVER(cuStreamBeginCapture)(stream), stream);
}

mr_cu_result cuStreamBeginCapture_ptsz(mr_cu_stream stream)
{
    return cuStreamBeginCapture(pre_per_thread(stream));
}

mr_cu_result cuStreamBeginCapture_v2(mr_cu_stream stream, mr_cu_capture_mode mode)
{
    announce();
    return begun(DRIVER(cuStreamBeginCapture_v2)(stream, mode), stream);
}

mr_cu_result cuStreamBeginCapture_v2_ptsz(mr_cu_stream stream, mr_cu_capture_mode mode)
{
    return cuStreamBeginCapture_v2(pre_per_thread(stream), mode);
}

mr_cu_result cuStreamBeginCaptureToGraph(mr_cu_stream stream, mr_cu_graph graph,
                                         const mr_cu_node *nodes, const mr_cu_edge *edges,
                                         size_t count, mr_cu_capture_mode mode)
{
    announce();
    return begun(DRIVER(cuStreamBeginCaptureToGraph)(stream, graph, nodes, edges, count, mode),
                 stream);
}

mr_cu_result cuStreamBeginCaptureToGraph_ptsz(mr_cu_stream stream, mr_cu_graph graph,
                                              const mr_cu_node *nodes, const mr_cu_edge *edges,
                                              size_t count, mr_cu_capture_mode mode)
{
    return cuStreamBeginCaptureToGraph(pre_per_thread(stream), graph, nodes, edges, count, mode);
}

mr_cu_result cuStreamBeginRecaptureToGraph(mr_cu_stream stream, mr_cu_capture_mode mode,
                                           mr_cu_graph graph, void (*callback)(void), void *user)
{
    announce();
    return begun(DRIVER(cuStreamBeginRecaptureToGraph)(stream, mode, graph, callback, user),
                 stream);
}

mr_cu_result cuStreamBeginRecaptureToGraph_ptsz(mr_cu_stream stream, mr_cu_capture_mode mode,
                                                mr_cu_graph graph, void (*callback)(void),
                                                void *user)
{
    return cuStreamBeginRecaptureToGraph(pre_per_thread(stream), mode, graph, callback, user);
}

/* ---- Ending ---- */

static bool same_stream(const origin *left, const origin *right)
{
    return left->stream == right->stream &&
           (left->stream != PRE_STREAM_PER_THREAD ||
            (left->context == right->context && pthread_equal(left->thread, right->thread)));
}

void pre_captures_drop(mr_cu_stream stream, mr_cu_context context)
{
    if (captures == 0)
        return;
    origin ended = origin_of(stream);
    (void)pthread_mutex_lock(&lock);
    for (origin **link = &origins; *link != NULL;) {
        origin *each = *link;
        if (stream != NULL ? same_stream(each, &ended) : each->context == context) {
            *link = each->next;
            free(each);
            captures--;
        } else {
            link = &each->next;
        }
    }
    (void)pthread_mutex_unlock(&lock);
}

/* Some failures end the capture and some do not. */
mr_cu_result cuStreamEndCapture(mr_cu_stream stream, mr_cu_graph *graph)
{
    mr_cu_result result = DRIVER(cuStreamEndCapture)(stream, graph);
    if (stream != NULL && (result == MR_CU_SUCCESS || !pre_stream_unfit(stream)))
        pre_captures_drop(stream, NULL);
    return result;
}

mr_cu_result cuStreamEndCapture_ptsz(mr_cu_stream stream, mr_cu_graph *graph)
{
    return cuStreamEndCapture(pre_per_thread(stream), graph);
}
