/* Real RAM standing in as device 0. Nothing is ever queued, so everything has always finished. */
#ifndef MR_BACKEND_HOST_HOST_H
#define MR_BACKEND_HOST_HOST_H

#include "backend/backend.h"

moor_status mr_host_open(mr_backend **backend);

#endif
