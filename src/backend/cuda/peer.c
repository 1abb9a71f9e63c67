/* Which devices reach each other's allocations. */
#include "backend/cuda/driver.h"

moor_status mr_cuda_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    mr_cuda_scope scope = mr_cuda_begin(backend);
    const mr_cu_device *handles = scope.cuda->handles;
    int answer = 1;
    /* The driver says that a device is not its own peer. */
    if (from == owner ||
        MR_CUDA_CALL(&scope, cuDeviceCanAccessPeer, &answer, handles[from], handles[owner]))
        *can = answer != 0;
    return mr_cuda_leave(&scope);
}

/* Closing does not undo it: the contexts are shared, and the application may rely on it by then. */
moor_status mr_cuda_enable_peer(mr_backend *backend, int from, int owner)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    if (from == owner)
        return MOOR_OK;
    (void)pthread_mutex_lock(&cuda->opening);
    mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, from);
    if (MR_CUDA_CALL(&scope, cuCtxEnablePeerAccess, cuda->devices[owner].context, 0))
        cuda->devices[from].enabled |= (uint64_t)1 << owner;
    (void)pthread_mutex_unlock(&cuda->opening);
    (void)mr_cuda_ignore(&scope, MR_CU_PEER_ALREADY_ENABLED);
    return mr_cuda_leave(&scope);
}

moor_status mr_cuda_disable_peer(mr_backend *backend, int from, int owner)
{
    mr_cuda *cuda = (mr_cuda *)backend;
    uint64_t bit = (uint64_t)1 << owner;
    moor_status status = MOOR_OK;
    (void)pthread_mutex_lock(&cuda->opening);
    if ((cuda->devices[from].enabled & bit) != 0) {
        mr_cuda_scope scope = mr_cuda_enter_relaxed(backend, from);
        MR_CUDA_DO(&scope, cuCtxDisablePeerAccess, cuda->devices[owner].context);
        (void)mr_cuda_ignore(&scope, MR_CU_PEER_NOT_ENABLED);
        status = mr_cuda_leave_teardown(&scope);
    }
    if (status == MOOR_OK)
        cuda->devices[from].enabled &= ~bit;
    (void)pthread_mutex_unlock(&cuda->opening);
    return status;
}
