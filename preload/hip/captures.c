/* Follows graph captures. One that fails to end, or whose stream is destroyed, still counts until
 * the next on that stream has ended, which costs only speed. */
#include "preload/core/captures.h"

#include "preload/hip/devices.h"

/* A thread has a default stream on each device. This is asked first, so that the last error is that
 * of the program's call. */
static const void *context_of(mr_hip_stream stream)
{
    return stream == PRE_HIP_PER_THREAD ? (void *)(intptr_t)pre_hip_current() : NULL;
}

static mr_hip_result begin(__typeof__(hipStreamBeginCapture) *call, mr_hip_stream stream,
                           mr_hip_capture_mode mode)
{
    const void *context = context_of(stream);
    pre_capture_announce();
    mr_hip_result result = call(stream, mode);
    pre_capture_begun(result == MR_HIP_SUCCESS, stream, context);
    return result;
}

mr_hip_result hipStreamBeginCapture(mr_hip_stream stream, mr_hip_capture_mode mode)
{
    return begin(RUNTIME(hipStreamBeginCapture), stream, mode);
}

mr_hip_result hipStreamBeginCapture_spt(mr_hip_stream stream, mr_hip_capture_mode mode)
{
    return begin(RUNTIME(hipStreamBeginCapture_spt), pre_hip_per_thread(stream), mode);
}

mr_hip_result hipStreamBeginCaptureToGraph(mr_hip_stream stream, mr_hip_graph graph,
                                           const mr_hip_node *nodes, const mr_hip_edge *edges,
                                           size_t count, mr_hip_capture_mode mode)
{
    const void *context = context_of(stream);
    pre_capture_announce();
    mr_hip_result result =
        RUNTIME(hipStreamBeginCaptureToGraph)(stream, graph, nodes, edges, count, mode);
    pre_capture_begun(result == MR_HIP_SUCCESS, stream, context);
    return result;
}

static mr_hip_result end(__typeof__(hipStreamEndCapture) *call, mr_hip_stream stream,
                         mr_hip_graph *graph)
{
    const void *context = context_of(stream);
    mr_hip_result result = call(stream, graph);
    if (result == MR_HIP_SUCCESS && stream != NULL)
        pre_captures_forget(stream, context);
    return result;
}

mr_hip_result hipStreamEndCapture(mr_hip_stream stream, mr_hip_graph *graph)
{
    return end(RUNTIME(hipStreamEndCapture), stream, graph);
}

mr_hip_result hipStreamEndCapture_spt(mr_hip_stream stream, mr_hip_graph *graph)
{
    return end(RUNTIME(hipStreamEndCapture_spt), pre_hip_per_thread(stream), graph);
}
