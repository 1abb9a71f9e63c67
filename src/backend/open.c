/* Chooses a backend by name. */
#include "backend/cuda/cuda_backend.h"
#include "backend/host/host.h"
#include "backend/sim/sim.h"
#include "base/status.h"

#include <string.h>

static moor_status open_sim(mr_backend **backend)
{
    mr_sim *sim;
    MR_TRY(mr_sim_open(NULL, &sim));
    *backend = mr_sim_backend(sim);
    return MOOR_OK;
}

moor_status mr_backend_open(const char *name, mr_backend **backend)
{
    if (name == NULL) {
        moor_status status = mr_cuda_open(backend);
        return status == MOOR_ERR_NO_DRIVER ? mr_host_open(backend) : status;
    }
    if (strcmp(name, "cuda") == 0)
        return mr_cuda_open(backend);
    if (strcmp(name, "host") == 0)
        return mr_host_open(backend);
    if (strcmp(name, "sim") == 0)
        return open_sim(backend);
    return mr_fail(MOOR_ERR_INVALID, "no backend is named \"%.64s\"; there are cuda, host and sim",
                   name);
}
