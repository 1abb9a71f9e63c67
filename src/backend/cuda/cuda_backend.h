/* NVIDIA's driver API, opened at run time. It shares each primary context with the application. */
#ifndef MR_BACKEND_CUDA_CUDA_BACKEND_H
#define MR_BACKEND_CUDA_CUDA_BACKEND_H

#include "backend/backend.h"

/* MOOR_ERR_NO_DRIVER if there is no libcuda.so.1, and MOOR_ERR_DRIVER if there is and it fails. */
moor_status mr_cuda_open(mr_backend **backend);

#endif
