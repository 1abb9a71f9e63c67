/* What a context keeps between copies. Nothing is allocated or started before a copy needs it. */
#ifndef MR_COPY_COPIER_H
#define MR_COPY_COPIER_H

#include "copy/buffers.h"
#include "copy/workers.h"
#include "heap/allocator.h"

/* Tests shrink these before the first copy, to reach every path with few bytes. */
typedef struct mr_copy_tuning {
    mr_buffer_shape tables;
    mr_buffer_shape long_tables; /* for long indexes of rows */
    mr_buffer_shape stages;
    size_t staged_from; /* the smallest pageable copy that is worth waking threads for */
    size_t threads;     /* 0: the CPU allowance */
} mr_copy_tuning;

/* One device's part. */
typedef struct mr_copy_port {
    mr_buffers tables;
    mr_buffers long_tables;
    mr_buffers stages;
    size_t copies; /* under way through the stages; atomic */
} mr_copy_port;

typedef struct mr_copier {
    mr_allocator *allocator;
    mr_copy_tuning tuning;
    mr_copy_port *ports[MR_MAX_DEVICES]; /* each is set once, atomically */
    mr_copy_workers copy_workers;
} mr_copier;

/* Readies an all-zero one. */
void mr_copier_init(mr_copier *copier, mr_allocator *allocator);

/* No queued work may use its buffers. Goes on past a failure. */
moor_status mr_copier_destroy(mr_copier *copier);

/* Of an open device. NULL for lack of memory. */
mr_copy_port *mr_copier_port(mr_copier *copier, int device);

#endif
