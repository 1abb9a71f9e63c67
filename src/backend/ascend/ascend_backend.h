/* Huawei's Ascend devices, through CANN's runtime and the driver's own libraries. */
#ifndef MR_BACKEND_ASCEND_ASCEND_BACKEND_H
#define MR_BACKEND_ASCEND_ASCEND_BACKEND_H

#include "backend/backend.h"

/* MOOR_ERR_NO_DRIVER if the driver is not installed, even if CANN is. */
moor_status mr_ascend_open(mr_backend **backend);

/* For tests: the next device to open under an old driver tries its mapping afresh. */
void mr_ascend_forget_trial(void);

#endif
