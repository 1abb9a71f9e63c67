/* A driver stages pageable memory on one thread, at a fraction of the link's rate. Here several
 * threads fill or empty some pinned buffers, the stages, while the link works on others. Whenever
 * no stage is to be had, the driver does that part. */
#include "copy/pageable.h"

#include "base/system.h"

#include <string.h>
#include <sys/mman.h>

/* Stages that are being filled for the device, so that no thread waits for the slowest. */
#define FILLING 2
/* Stages on their way to the host, so that the link is busy while others are being emptied. */
#define ARRIVING 3
#define MOST_HELD 8

/* The link is idle while the host works on the first or last part, so a copy has many. The smallest
 * has fewer, since each costs calls of the driver. */
#define PARTS 16
#define PARTS_OF_SMALLEST 4

/* The stages of an upload then fit in the cache that the cores share. */
#define LARGEST_UP (2 * MR_MIB)

#define TIMEOUT_MS 1000

typedef struct part {
    mr_buffer *stage;
    mr_move move; /* between the stage and pageable memory */
    void *device_address;
} part;

typedef struct staging {
    mr_job *job;
    mr_copy_workers *workers;
    mr_copy_port *port;
    mr_route route;
    moor_transfer rest;
    size_t step;
    bool must_stage;
    /* Counts of parts. Those from `finished` to `begun` hold a stage, and those from `finished` to
     * `posted` are with the workers. */
    size_t begun;
    size_t posted;
    size_t finished;
    part parts[MOST_HELD];
} staging;

static part *part_at(staging *copy, size_t number)
{
    return &copy->parts[number % MOST_HELD];
}

/* Copies on several threads share the stages, and leave one for a copy that has yet to begin. */
static bool may_hold_another(const staging *copy, size_t most)
{
    const mr_copy_port *port = copy->port;
    size_t stock = port->stages.shape.slabs * port->stages.shape.per_slab;
    size_t share = (stock - 1) / MR_LOAD(port->copies);
    return copy->rest.size != 0 && copy->begun - copy->finished < mr_max(mr_min(share, most), 1);
}

static moor_status queue(const staging *copy, moor_transfer transfer)
{
    const mr_job *job = copy->job;
    return job->backend->ops->copy(job->backend, job->device, job->native, copy->route, transfer);
}

/* Other copies may hold them all for the moment. */
static mr_buffer *await_stage(const staging *copy)
{
    uint64_t deadline = mr_clock_ms() + TIMEOUT_MS;
    for (unsigned tries = 0;; mr_backoff(&tries)) {
        bool alone = MR_LOAD(copy->port->copies) == 1;
        mr_buffer *stage = mr_buffers_take(&copy->port->stages, true);
        if (stage != NULL || alone || mr_clock_ms() >= deadline)
            return stage;
    }
}

static mr_buffer *take_stage(const staging *copy, bool may_wait)
{
    const mr_job *job = copy->job;
    mr_buffer *stage = mr_buffers_take(&copy->port->stages, may_wait);
    if (stage == NULL && may_wait && copy->must_stage &&
        job->backend->ops->stream_sync(job->backend, job->device, job->native) == MOOR_OK)
        stage = await_stage(copy);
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
    moor_transfer next = copy->rest;
    /* Parts end where the host's page tables do. */
    uintptr_t host = (uintptr_t)(copy->route.direction == MR_TO_HOST ? next.to : next.from);
    next.size = mr_min(next.size, copy->step - host % copy->step);
    copy->rest = (moor_transfer){(char *)next.to + next.size, (const char *)next.from + next.size,
                                 copy->rest.size - next.size};
    return next;
}

/* After a failure the stage is no longer the caller's. */
static moor_status queue_stage(const staging *copy, mr_buffer *stage, moor_transfer transfer)
{
    moor_status status = queue(copy, transfer);
    if (status == MOOR_OK)
        return mr_buffers_mark(&copy->port->stages, stage, copy->job->native);
    mr_buffers_give(&copy->port->stages, stage);
    return status;
}

static part *finish_oldest(staging *copy)
{
    part *oldest = part_at(copy, copy->finished++);
    mr_copy_workers_finish(copy->workers, &oldest->move);
    return oldest;
}

/* Gives back the stages that a failure, or the end of a download, has left. */
static void finish_all(staging *copy)
{
    while (copy->finished != copy->posted)
        mr_buffers_give(&copy->port->stages, finish_oldest(copy)->stage);
    while (copy->finished != copy->begun)
        mr_buffers_give_marked(&copy->port->stages, part_at(copy, copy->finished++)->stage);
}

static moor_status send_oldest(staging *copy)
{
    part *full = finish_oldest(copy);
    moor_transfer staged = full->move.transfer;
    MR_TRY(queue_stage(copy, full->stage,
                       (moor_transfer){full->device_address, staged.to, staged.size}));
    mr_buffers_give_marked(&copy->port->stages, full->stage);
    return MOOR_OK;
}

static moor_status upload(staging *copy, mr_move_way way)
{
    while (copy->rest.size != 0 || copy->finished != copy->begun) {
        size_t held = copy->begun - copy->finished;
        mr_buffer *stage = may_hold_another(copy, FILLING) ? take_stage(copy, held == 0) : NULL;
        if (stage == NULL) {
            MR_TRY(held != 0 ? send_oldest(copy) : queue_unstaged(copy, next_part(copy)));
            continue;
        }
        moor_transfer next = next_part(copy);
        part *fresh = part_at(copy, copy->begun++);
        *fresh = (part){
            stage, {.transfer = {(void *)stage->base, next.from, next.size}, .way = way}, next.to};
        mr_copy_workers_post(copy->workers, &fresh->move);
        copy->posted++;
    }
    return MOOR_OK;
}

static moor_status send_for(staging *copy, mr_buffer *stage, mr_move_way way)
{
    moor_transfer next = next_part(copy);
    void *staged = (void *)stage->base;
    MR_TRY(queue_stage(copy, stage, (moor_transfer){staged, next.from, next.size}));
    *part_at(copy, copy->begun++) =
        (part){stage, {.transfer = {next.to, staged, next.size}, .way = way}, NULL};
    return MOOR_OK;
}

static moor_status receive(staging *copy)
{
    const mr_job *job = copy->job;
    mr_backend *backend = job->backend;
    part *due = part_at(copy, copy->posted);
    bool done;
    MR_TRY(backend->ops->event_done(backend, job->device, due->stage->event, TIMEOUT_MS, &done));
    if (!done)
        MR_TRY(backend->ops->stream_sync(backend, job->device, job->native));
    mr_copy_workers_post(copy->workers, &due->move);
    copy->posted++;
    return MOOR_OK;
}

/* By a sample, since a destination is mostly either new or in use. */
static bool goes_to_new_pages(moor_transfer transfer)
{
    unsigned char present = 1;
    uintptr_t middle = (uintptr_t)transfer.to + transfer.size / 2;
    (void)mincore((void *)mr_align_down(middle, mr_system_page()), 1, &present);
    return (present & 1) == 0;
}

static moor_status download(staging *copy, mr_move_way way)
{
    while (copy->rest.size != 0 || copy->posted != copy->begun) {
        size_t arriving = copy->begun - copy->posted;
        size_t moving = copy->posted - copy->finished;
        bool emptied = moving != 0 && mr_move_done(&part_at(copy, copy->finished)->move);
        mr_buffer *stage = !emptied && arriving < ARRIVING && may_hold_another(copy, MOST_HELD)
                               ? take_stage(copy, arriving + moving == 0)
                               : NULL;
        if (stage != NULL)
            MR_TRY(send_for(copy, stage, way));
        else if (arriving != 0 && !emptied)
            MR_TRY(receive(copy));
        else if (moving != 0)
            mr_buffers_give(&copy->port->stages, finish_oldest(copy)->stage);
        else
            MR_TRY(queue_unstaged(copy, next_part(copy)));
    }
    return MOOR_OK;
}

/* Faults are the bound for new pages, and only whole stages keep every thread at them. */
static moor_status copy_in_stages(staging *copy)
{
    bool up = copy->route.direction == MR_TO_DEVICE;
    bool faulting = !up && goes_to_new_pages(copy->rest);
    size_t least = copy->job->copier->tuning.staged_from / PARTS_OF_SMALLEST;
    copy->step = mr_min(copy->port->stages.shape.size, up ? LARGEST_UP : SIZE_MAX);
    while (!faulting && copy->step > least && copy->step * PARTS > copy->rest.size)
        copy->step /= 2;
    __atomic_fetch_add(&copy->port->copies, 1, __ATOMIC_RELAXED);
    moor_status status =
        up ? upload(copy, copy->workers->demoting ? MR_MOVE_TO_STAGE : MR_MOVE_PLAIN)
           : download(copy, faulting ? MR_MOVE_TO_NEW_PAGES : MR_MOVE_FROM_STAGE);
    finish_all(copy);
    __atomic_fetch_sub(&copy->port->copies, 1, __ATOMIC_RELAXED);
    return status;
}

moor_status mr_copy_pageable(mr_job *job, mr_direction direction, moor_transfer transfer,
                             bool must_stage)
{
    mr_copier *copier = job->copier;
    staging copy = {.job = job,
                    .workers = &copier->copy_workers,
                    .route = {.direction = direction},
                    .rest = transfer,
                    .must_stage = must_stage};
    if (transfer.size < copier->tuning.staged_from && !must_stage)
        return queue(&copy, transfer);
    /* One thread would do no better than the driver. */
    bool helped = mr_copy_workers_start(copy.workers, copier->tuning.threads);
    copy.port = helped || must_stage ? mr_copier_port(copier, job->device) : NULL;
    return copy.port != NULL ? copy_in_stages(&copy) : queue_unstaged(&copy, transfer);
}

moor_status mr_copy_on_host(mr_job *job, moor_transfer transfer)
{
    mr_copier *copier = job->copier;
    MR_TRY(mr_job_drain(job));
    if (transfer.size < copier->tuning.staged_from ||
        !mr_copy_workers_start(&copier->copy_workers, copier->tuning.threads)) {
        memcpy(transfer.to, transfer.from, transfer.size);
        return MOOR_OK;
    }
    mr_move move = {.transfer = transfer,
                    .way = goes_to_new_pages(transfer) ? MR_MOVE_TO_NEW_PAGES : MR_MOVE_PLAIN};
    mr_copy_workers_post(&copier->copy_workers, &move);
    mr_copy_workers_finish(&copier->copy_workers, &move);
    return MOOR_OK;
}
