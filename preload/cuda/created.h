/* Device memory that the program creates with cuMemCreate. */
#ifndef PRELOAD_CUDA_CREATED_H
#define PRELOAD_CUDA_CREATED_H

#include "preload/cuda/abi.h"

/* After the driver has given `page` as a further handle of what is mapped at `address`. */
void pre_created_retained(mr_cu_page page, mr_cu_address address);

#endif
