/* Which devices reach each other's allocations. */
#include "backend/hip/runtime.h"

moor_status mr_hip_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    mr_hip_scope scope = mr_hip_begin(backend);
    int answer = 1;
    /* The runtime says that a device is not its own peer. */
    if (from == owner || MR_HIP_CALL(&scope, hipDeviceCanAccessPeer, &answer, from, owner))
        *can = answer != 0;
    return mr_hip_leave(&scope);
}

/* Closing does not undo it: the application may rely on it by then. */
moor_status mr_hip_enable_peer(mr_backend *backend, int from, int owner)
{
    mr_hip *hip = (mr_hip *)backend;
    if (from == owner)
        return MOOR_OK;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, from);
    (void)pthread_mutex_lock(&hip->opening);
    if (MR_HIP_CALL(&scope, hipDeviceEnablePeerAccess, owner, 0))
        hip->devices[from].enabled |= (uint64_t)1 << owner;
    (void)pthread_mutex_unlock(&hip->opening);
    (void)mr_hip_ignore(&scope, MR_HIP_PEER_ALREADY_ENABLED);
    return mr_hip_leave(&scope);
}

/* The runtime applies this to later allocations, and may leave the present ones within reach. */
moor_status mr_hip_disable_peer(mr_backend *backend, int from, int owner)
{
    mr_hip *hip = (mr_hip *)backend;
    uint64_t *enabled = &hip->devices[from].enabled;
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, from);
    (void)pthread_mutex_lock(&hip->opening);
    if ((*enabled >> owner & 1) != 0 && (MR_HIP_CALL(&scope, hipDeviceDisablePeerAccess, owner) ||
                                         mr_hip_ignore(&scope, MR_HIP_PEER_NOT_ENABLED)))
        *enabled ^= (uint64_t)1 << owner;
    (void)pthread_mutex_unlock(&hip->opening);
    return mr_hip_leave_teardown(&scope);
}
