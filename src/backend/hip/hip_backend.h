/* AMD's HIP runtime in version 5, 6 or 7, opened at run time. */
#ifndef MR_BACKEND_HIP_HIP_BACKEND_H
#define MR_BACKEND_HIP_HIP_BACKEND_H

#include "backend/backend.h"

/* MOOR_ERR_NO_DRIVER if there is no libamdhip64, or no AMD card for it. MOOR_ERR_DRIVER if there
 * are both and they fail. */
moor_status mr_hip_open(mr_backend **backend);

/* The same, but it loads no library on a machine without a card, since that takes long. */
moor_status mr_hip_open_if_likely(mr_backend **backend);

/* For tests: the next reservation tries the runtime's mapping afresh. */
void mr_hip_forget_trial(void);

#endif
