/* A driver stages pageable memory on one thread, at a fraction of the link's rate. Here several
 * threads fill or empty one pinned buffer, a stage, while the link works on others. Whenever no
 * stage is to be had, the driver does that part. */
#include "copy/pageable.h"

#include <string.h>

/* Stages on their way to the host, so that the link is busy while one is being emptied. */
#define DEPTH 3

#define TIMEOUT_MS 1000

typedef struct staging {
    mr_job *job;
    mr_buffers *stages;
    mr_route route;
    moor_transfer rest;
    size_t step;
    bool must_stage;
} staging;

static moor_status queue(const staging *copy, moor_transfer transfer)
{
    const mr_job *job = copy->job;
    return job->backend->ops->copy(job->backend, job->device, job->native, copy->route, transfer);
}

static mr_buffer *take_stage(const staging *copy, bool may_wait)
{
    const mr_job *job = copy->job;
    mr_buffer *stage = mr_buffers_take(copy->stages, may_wait);
    if (stage == NULL && may_wait && copy->must_stage &&
        job->backend->ops->stream_sync(job->backend, job->device, job->native) == MOOR_OK)
        stage = mr_buffers_take(copy->stages, true);
    return stage;
}

static moor_status queue_unstaged(const staging *copy, moor_transfer transfer)
{
    if (copy->must_stage)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no pinned memory can be had to stage the copy");
    return queue(copy, transfer);
}

static moor_transfer next_part(staging *copy)
{
    moor_transfer part = copy->rest;
    part.size = mr_min(part.size, copy->step);
    copy->rest = (moor_transfer){(char *)part.to + part.size, (const char *)part.from + part.size,
                                 copy->rest.size - part.size};
    return part;
}

/* After a failure the stage is no longer the caller's. */
static moor_status queue_stage(const staging *copy, mr_buffer *stage, moor_transfer transfer)
{
    moor_status status = queue(copy, transfer);
    if (status == MOOR_OK)
        return mr_buffers_mark(copy->stages, stage, copy->job->native);
    mr_buffers_give(copy->stages, stage);
    return status;
}

static moor_status upload(staging *copy)
{
    while (copy->rest.size != 0) {
        mr_buffer *stage = take_stage(copy, true);
        moor_transfer part = next_part(copy);
        if (stage == NULL) {
            MR_TRY(queue_unstaged(copy, part));
            continue;
        }
        /* The device reads a stage at once, and does so fastest from the cache. */
        void *staged = (void *)stage->base;
        mr_copy_workers_move(&copy->job->copier->copy_workers,
                             (moor_transfer){staged, part.from, part.size}, false);
        MR_TRY(queue_stage(copy, stage, (moor_transfer){part.to, staged, part.size}));
        mr_buffers_give_marked(copy->stages, stage);
    }
    return MOOR_OK;
}

/* Oldest first. */
typedef struct arrivals {
    size_t count;
    struct {
        mr_buffer *stage;
        moor_transfer move;
    } items[DEPTH];
} arrivals;

static moor_status send_for(staging *copy, arrivals *due)
{
    while (copy->rest.size != 0 && due->count < DEPTH) {
        mr_buffer *stage = take_stage(copy, due->count == 0);
        if (stage == NULL)
            return due->count == 0 ? queue_unstaged(copy, next_part(copy)) : MOOR_OK;
        moor_transfer part = next_part(copy);
        void *staged = (void *)stage->base;
        MR_TRY(queue_stage(copy, stage, (moor_transfer){staged, part.from, part.size}));
        due->items[due->count].stage = stage;
        due->items[due->count++].move = (moor_transfer){part.to, staged, part.size};
    }
    return MOOR_OK;
}

static moor_status receive(const staging *copy, arrivals *due)
{
    const mr_job *job = copy->job;
    mr_backend *backend = job->backend;
    mr_buffer *stage = due->items[0].stage;
    bool done;
    MR_TRY(backend->ops->event_done(backend, job->device, stage->event, TIMEOUT_MS, &done));
    if (!done)
        MR_TRY(backend->ops->stream_sync(backend, job->device, job->native));
    mr_copy_workers_move(&job->copier->copy_workers, due->items[0].move, true);
    mr_buffers_give(copy->stages, stage);
    memmove(due->items, due->items + 1, --due->count * sizeof due->items[0]);
    return MOOR_OK;
}

static moor_status download(staging *copy)
{
    arrivals due = {0};
    moor_status status = MOOR_OK;
    while (status == MOOR_OK && (copy->rest.size != 0 || due.count != 0)) {
        status = send_for(copy, &due);
        if (status == MOOR_OK && due.count != 0)
            status = receive(copy, &due);
    }
    for (size_t i = 0; i < due.count; i++)
        mr_buffers_give_marked(copy->stages, due.items[i].stage);
    return status;
}

moor_status mr_copy_pageable(mr_job *job, mr_direction direction, moor_transfer transfer,
                             bool must_stage)
{
    mr_copier *copier = job->copier;
    staging copy = {
        .job = job, .route = {.direction = direction}, .rest = transfer, .must_stage = must_stage};
    if (transfer.size < copier->tuning.staged_from && !must_stage)
        return queue(&copy, transfer);
    /* One thread would do no better than the driver. */
    bool helped = mr_copy_workers_begin(&copier->copy_workers, copier->tuning.threads);
    mr_copy_port *port = helped || must_stage ? mr_copier_port(copier, job->device) : NULL;
    moor_status status;
    if (port == NULL) {
        status = queue_unstaged(&copy, transfer);
    } else {
        /* Even a copy that one stage would hold is cut up, so that host and link overlap. */
        copy.stages = &port->stages;
        copy.step =
            mr_min(mr_align_up((transfer.size + 3) / 4, 4 * MR_KIB), port->stages.shape.size);
        status = direction == MR_TO_DEVICE ? upload(&copy) : download(&copy);
    }
    mr_copy_workers_end(&copier->copy_workers);
    return status;
}

moor_status mr_copy_on_host(mr_job *job, moor_transfer transfer)
{
    mr_copier *copier = job->copier;
    bool large = transfer.size >= copier->tuning.staged_from;
    MR_TRY(mr_job_drain(job));
    if (large && mr_copy_workers_begin(&copier->copy_workers, copier->tuning.threads))
        mr_copy_workers_move(&copier->copy_workers, transfer, true);
    else
        memcpy(transfer.to, transfer.from, transfer.size);
    if (large)
        mr_copy_workers_end(&copier->copy_workers);
    return MOOR_OK;
}
