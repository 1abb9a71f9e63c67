/* One area of every kind of memory, a model of its bytes, and random copies among them. Only
 * world_open and world_close fail the running test, so the rest suits any thread. */
#ifndef TESTS_COPY_WORLD_H
#define TESTS_COPY_WORLD_H

#include "sim/sim.h"

#include <moorage/copy.h>

#define WORLD_MOST_AREAS 16

typedef struct area {
    const char *name;
    char *base;
    int device; /* MOOR_NO_DEVICE for host memory */
    char *model;
    size_t cursor; /* the bytes below it are taken, in the batch being made */
} area;

typedef struct world {
    moor_context *context;
    mr_backend *backend;
    mr_sim *sim; /* may be NULL */
    size_t area_size;
    size_t count;
    area areas[WORLD_MOST_AREAS];
    uint64_t seed;
    moor_stream *attached[2]; /* by device */
    void *raw[2];
    uintptr_t plain[3]; /* straight from the driver */
    char *patchwork;
    char *pageable;
    char wrong[128];
} world;

/* Tables of 8 transfers and stages of 96 KiB, a few of each, with three threads. */
void shrink_tuning(moor_context *context);

void world_open(world *w, moor_context *context, mr_sim *sim, size_t area_size, uint64_t seed);
void world_close(world *w);

/* Makes `calls` random calls on one random stream and waits for it. After a failure the model is
 * void, until world_relearn. */
moor_status world_play(world *w, size_t calls);

/* NULL if all bytes are as the model has them, or else where the first is not. */
const char *world_differs(world *w);
void world_relearn(world *w);

#endif
