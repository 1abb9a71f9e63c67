/* Copies that the host has a hand in. They are done with host memory when they return. */
#ifndef MR_COPY_PAGEABLE_H
#define MR_COPY_PAGEABLE_H

#include "copy/job.h"

/* Between pageable memory and the job's device. The stream is not capturing. With
 * `must_stage`, the driver never sees the host's addresses. */
moor_status mr_copy_pageable(mr_job *job, mr_direction direction, moor_transfer transfer,
                             bool must_stage);

/* Between any host memory, after the stream's earlier work. */
moor_status mr_copy_on_host(mr_job *job, moor_transfer transfer);

#endif
