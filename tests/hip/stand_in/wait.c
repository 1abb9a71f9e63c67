/* The waits that the runtime makes inside other calls. */
#include "inside.h"

#include "sim/model.h"

static mr_hip_result judge(const char *call, bool finished)
{
    if (finished)
        return MR_HIP_SUCCESS;
    mr_sim_report(MODEL, MR_SIM_DEADLOCK, call, "would wait for ever for stalled work");
    return refuse(MR_HIP_UNKNOWN);
}

mr_hip_result wait_for_legacy_stream(const char *call, int device)
{
    mr_sim_queue *queue;
    bool finished = true;
    mr_sim_lock(MODEL);
    if (mr_sim_stream_find(MODEL, device, MR_NATIVE_LEGACY, call, &queue) == MOOR_OK) {
        mr_sim_stream_prepare(MODEL, queue);
        finished = mr_sim_hurry(MODEL, &queue->clock);
    }
    mr_sim_unlock(MODEL);
    return judge(call, finished);
}

mr_hip_result wait_for_device(const char *call, int device)
{
    mr_sim_lock(MODEL);
    bool finished = mr_sim_hurry_device(MODEL, device);
    mr_sim_unlock(MODEL);
    return judge(call, finished);
}
