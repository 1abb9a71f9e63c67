/* Checks each transfer whole, cuts it at the boundaries between registrations, and hands each part
 * to whatever suits it. */
#include "copy/copy.h"

#include "copy/batch.h"
#include "copy/pageable.h"

#include <string.h>

static moor_status check_sides(mr_job *job, moor_transfer transfer, bool queued)
{
    MR_TRY(mr_job_check_side(job, &job->to, (uintptr_t)transfer.to, transfer.size, queued));
    return mr_job_check_side(job, &job->from, (uintptr_t)transfer.from, transfer.size, queued);
}

/* Between a device and host memory that is pageable, or in several registrations, or both. */
static moor_status copy_in_parts(mr_batch *batch, mr_direction direction, moor_transfer transfer)
{
    mr_job *job = batch->job;
    mr_side *host = direction == MR_TO_HOST ? &job->to : &job->from;
    uintptr_t start = (uintptr_t)(direction == MR_TO_HOST ? transfer.to : transfer.from);
    for (size_t done = 0; done < transfer.size;) {
        MR_TRY(mr_side_seek(host, start + done));
        moor_transfer part = {(char *)transfer.to + done, (const char *)transfer.from + done,
                              mr_min(transfer.size - done, mr_side_reach(host, start + done))};
        MR_TRY(host->stretch->type == MR_MEMORY_PAGEABLE
                   ? mr_copy_pageable(job, direction, part, host->stretch->released)
                   : mr_batch_add(batch, direction, part));
        done += part.size;
    }
    return MOOR_OK;
}

static bool registered_whole(const mr_side *side, uintptr_t address, size_t size)
{
    return side->stretch->type != MR_MEMORY_PAGEABLE && size <= mr_side_reach(side, address);
}

static moor_status copy_one(mr_batch *batch, moor_transfer transfer)
{
    mr_job *job = batch->job;
    uintptr_t to = (uintptr_t)transfer.to;
    uintptr_t from = (uintptr_t)transfer.from;
    size_t size = transfer.size;
    MR_TRY(mr_side_begin(&job->to, to, size));
    MR_TRY(mr_side_begin(&job->from, from, size));
    if (to - from < size || from - to < size)
        return mr_fail(MOOR_ERR_OVERLAP, "the %zu bytes at %p overlap their destination at %p",
                       size, transfer.from, transfer.to);

    bool to_device = mr_side_on_device(&job->to);
    bool from_device = mr_side_on_device(&job->from);
    if (!to_device && !from_device) {
        MR_TRY(check_sides(job, transfer, false));
        return mr_copy_on_host(job, transfer);
    }
    const mr_side *near = to_device ? &job->to : &job->from;
    mr_direction direction = !from_device ? MR_TO_DEVICE
                             : to_device  ? MR_DEVICE_TO_DEVICE
                                          : MR_TO_HOST;
    if (mr_side_device(near, job->device) != job->device && direction != MR_DEVICE_TO_DEVICE)
        return mr_job_check_device(job, near);
    bool whole = registered_whole(&job->to, to, size) && registered_whole(&job->from, from, size);
    if (!whole || job->to.stretch->read_only)
        MR_TRY(check_sides(job, transfer, true));
    MR_TRY(mr_job_declare(job, &job->to));
    MR_TRY(mr_job_declare(job, &job->from));
    return whole ? mr_batch_add(batch, direction, transfer)
                 : copy_in_parts(batch, direction, transfer);
}

static moor_status copy_all(mr_batch *batch, const moor_transfer *transfers, size_t count)
{
    MR_TRY(mr_job_place(batch->job, transfers, count));
    if (count == 0)
        return mr_batch_warm_up(batch);
    for (size_t i = 0; (i += mr_batch_add_known(batch, transfers + i, count - i)) < count; i++) {
        moor_status status = transfers[i].size != 0 ? copy_one(batch, transfers[i]) : MOOR_OK;
        if (status != MOOR_OK)
            return mr_job_blame(status, i, count);
    }
    return MOOR_OK;
}

moor_status mr_copy(mr_copier *copier, const mr_holds *holds, const moor_transfer *transfers,
                    size_t count, moor_stream *stream, const moor_batch_options *options,
                    bool blocking)
{
    mr_job job;
    mr_batch batch;
    mr_job_open(&job, copier, holds, stream, blocking);
    mr_batch_open(&batch, &job, options, count);
    return mr_job_close(&job, mr_batch_close(&batch, copy_all(&batch, transfers, count)));
}

static moor_status fill(mr_job *job, void *to, uint8_t byte, size_t size)
{
    MR_TRY(mr_job_place(job, &(moor_transfer){to, to, size}, 1));
    if (size == 0)
        return MOOR_OK;
    MR_TRY(mr_side_begin(&job->to, (uintptr_t)to, size));
    MR_TRY(mr_job_check_side(job, &job->to, (uintptr_t)to, size, false));
    if (!mr_side_on_device(&job->to)) {
        MR_TRY(mr_job_drain(job));
        memset(to, byte, size);
        return MOOR_OK;
    }
    MR_TRY(mr_job_check_device(job, &job->to));
    MR_TRY(mr_job_declare(job, &job->to));
    return job->backend->ops->fill(job->backend, job->device, job->native, (uintptr_t)to, byte,
                                   size);
}

moor_status mr_fill(mr_copier *copier, const mr_holds *holds, void *to, uint8_t byte, size_t size,
                    moor_stream *stream, bool blocking)
{
    mr_job job;
    mr_job_open(&job, copier, holds, stream, blocking);
    return mr_job_close(&job, fill(&job, to, byte, size));
}
