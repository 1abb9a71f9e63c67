#include "preload/cuda/captures.h"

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
    if (!pre_captures_hold())
        return free_a_byte();
    mr_cu_result result = DRIVER(cuCtxSynchronize)();
    pre_captures_release();
    return result;
}

/* ---- Beginning ---- */

static mr_cu_context current_context(void)
{
    mr_cu_context context = NULL;
    (void)DRIVER(cuCtxGetCurrent)(&context);
    return context;
}

static mr_cu_result begun(mr_cu_result result, mr_cu_stream stream)
{
    pre_capture_begun(result == MR_CU_SUCCESS, stream, current_context());
    return result;
}

mr_cu_result cuStreamBeginCapture(mr_cu_stream stream)
{
    pre_capture_announce();
    return begun(DRIVER(cuStreamBeginCapture)(stream), stream);
}

mr_cu_result cuStreamBeginCapture_ptsz(mr_cu_stream stream)
{
    return cuStreamBeginCapture(pre_per_thread(stream));
}

mr_cu_result cuStreamBeginCapture_v2(mr_cu_stream stream, mr_cu_capture_mode mode)
{
    pre_capture_announce();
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
    pre_capture_announce();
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
    pre_capture_announce();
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

void pre_captures_drop(mr_cu_stream stream, mr_cu_context context)
{
    if (pre_capturing())
        pre_captures_forget(stream, stream != NULL ? current_context() : context);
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
