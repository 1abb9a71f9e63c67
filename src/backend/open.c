/* Chooses a backend by name. */
#include "backend/ascend/ascend_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/hip/hip_backend.h"
#include "backend/host/host.h"
#include "backend/sim_module.h"
#include "base/status.h"

#include <string.h>

static moor_status open_installed(mr_backend **backend)
{
    moor_status status = mr_cuda_open(backend);
    if (status == MOOR_ERR_NO_DRIVER)
        status = mr_hip_open_if_likely(backend);
    if (status == MOOR_ERR_NO_DRIVER)
        status = mr_ascend_open(backend);
    return status == MOOR_ERR_NO_DRIVER ? mr_host_open(backend) : status;
}

static moor_status open_named(const char *name, mr_backend **backend)
{
    if (name == NULL)
        return open_installed(backend);
    if (strcmp(name, "cuda") == 0)
        return mr_cuda_open(backend);
    if (strcmp(name, "hip") == 0)
        return mr_hip_open(backend);
    if (strcmp(name, "ascend") == 0)
        return mr_ascend_open(backend);
    if (strcmp(name, "host") == 0)
        return mr_host_open(backend);
    return mr_fail(MOOR_ERR_INVALID,
                   "no backend is named \"%.64s\"; there are cuda, hip, ascend, host and sim",
                   name);
}

moor_status mr_backend_open(const char *name, mr_backend **backend)
{
    /* The model has every operation, and is known by the address of its table. */
    if (name != NULL && strcmp(name, "sim") == 0)
        return mr_sim_backend_open(backend);
    MR_TRY(open_named(name, backend));
    mr_backend_add_defaults(*backend);
    return MOOR_OK;
}
