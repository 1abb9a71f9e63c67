#include "copy/job.h"

#include "heap/heap.h"
#include "record/record.h"

void mr_job_open(mr_job *job, mr_copier *copier, const mr_holds *holds, moor_stream *argument,
                 bool blocking)
{
    job->copier = copier;
    job->backend = copier->allocator->backend;
    job->argument = argument;
    job->stream = NULL;
    job->native = argument != NULL ? moor_stream_native(argument) : MR_NATIVE_LEGACY;
    job->device = MOOR_NO_DEVICE;
    job->undrained = 0;
    job->blocking = blocking;
    job->capturing = argument != NULL ? MR_CAPTURING_UNASKED : MR_CAPTURING_NO;
    mr_side_init(&job->to, copier->allocator, holds);
    mr_side_init(&job->from, copier->allocator, holds);
}

moor_status mr_job_blame(moor_status status, size_t index, size_t count)
{
    return count > 1 ? mr_fail(status, "transfer %zu: %s", index, moor_error_message()) : status;
}

/* ---- The stream's device ---- */

static uint64_t bit_of(int device)
{
    return (uint64_t)1 << device;
}

static moor_status enter(mr_job *job, mr_device *device)
{
    moor_stream *stream;
    MR_TRY(mr_stream_enter(job->copier->allocator, device, NULL, job->argument, &stream));
    job->stream = stream;
    return MOOR_OK;
}

static moor_status settle_on(mr_job *job, int index)
{
    mr_device *device;
    MR_TRY(mr_allocator_place(job->copier->allocator, MOOR_DEVICE, index, &device));
    MR_TRY(mr_device_open(device));
    job->undrained |= bit_of(index);
    /* Waiting first also finds a capture that work on the default stream would ruin. */
    if (job->blocking)
        MR_TRY(mr_job_drain(job));
    job->device = index;
    return MOOR_OK;
}

/* With host memory alone, the stream is that of `owner`, or else of any device that has work. */
static moor_status settle_on_host(mr_job *job, int owner)
{
    for (int index = 0; index < job->backend->device_count; index++) {
        if ((owner == MOOR_NO_DEVICE || owner == index) &&
            mr_device_started(&job->copier->allocator->devices[index]))
            job->undrained |= bit_of(index);
    }
    if ((intptr_t)job->argument < 0 && (job->undrained & (job->undrained - 1)) != 0)
        return mr_fail(MOOR_ERR_BAD_DEVICE,
                       "the memory does not say which device the raw stream is on; attach it");
    return MOOR_OK;
}

static int owner_of(const mr_side *side, int otherwise)
{
    bool owned = side->block.size != 0 && side->block.device != MOOR_NO_DEVICE;
    return owned ? side->block.device : otherwise;
}

moor_status mr_job_place(mr_job *job, const moor_transfer *transfers, size_t count)
{
    if (job->argument == MOOR_STREAM_IDLE || job->argument == MOOR_STREAM_UNKNOWN)
        return mr_fail(MOOR_ERR_INVALID,
                       "MOOR_STREAM_IDLE and MOOR_STREAM_UNKNOWN are no streams to queue on");
    if (mr_is_stream_object(job->argument)) {
        MR_TRY(enter(job, NULL));
        return settle_on(job, job->stream->device->index);
    }
    int owner = MOOR_NO_DEVICE;
    bool empty = true;
    for (size_t i = 0; i < count; i++) {
        moor_transfer transfer = transfers[i];
        if (transfer.size == 0)
            continue;
        empty = false;
        moor_status status = mr_side_begin(&job->to, (uintptr_t)transfer.to, transfer.size);
        if (status == MOOR_OK)
            status = mr_side_begin(&job->from, (uintptr_t)transfer.from, transfer.size);
        if (status != MOOR_OK)
            return mr_job_blame(status, i, count);
        if (job->blocking && mr_side_on_device(&job->from))
            job->undrained = bit_of(job->from.stretch->device);
        if (mr_side_on_device(&job->to))
            return settle_on(job, job->to.stretch->device);
        if (mr_side_on_device(&job->from))
            return settle_on(job, job->from.stretch->device);
        if (owner == MOOR_NO_DEVICE)
            owner = owner_of(&job->to, owner_of(&job->from, MOOR_NO_DEVICE));
    }
    return empty ? MOOR_OK : settle_on_host(job, owner);
}

moor_status mr_job_close(mr_job *job, moor_status status)
{
    mr_backend *backend = job->backend;
    if (job->stream != NULL)
        mr_stream_leave(job->stream);
    if (!job->blocking || job->device == MOOR_NO_DEVICE)
        return status;
    return mr_first_failure(status, backend->ops->stream_sync(backend, job->device, job->native));
}

/* ---- The stream's work ---- */

/* The driver is asked even about an attached stream: a capture that was not announced would
 * otherwise replay a table that has since been rewritten. */
moor_status mr_job_capturing(mr_job *job, bool *capturing)
{
    if (job->capturing == MR_CAPTURING_UNASKED) {
        uint64_t id;
        uint64_t capture;
        MR_TRY(job->backend->ops->stream_identify(job->backend, job->device, job->native, &id,
                                                  &capture));
        job->capturing = capture != 0 ? MR_CAPTURING_YES : MR_CAPTURING_NO;
    }
    *capturing = job->capturing == MR_CAPTURING_YES;
    return MOOR_OK;
}

moor_status mr_job_drain(mr_job *job)
{
    for (; job->undrained != 0; job->undrained &= job->undrained - 1) {
        int index = (int)mr_lowest_bit(job->undrained);
        MR_TRY(mr_device_open(&job->copier->allocator->devices[index]));
        MR_TRY(job->backend->ops->stream_sync(job->backend, index, job->native));
    }
    return MOOR_OK;
}

moor_status mr_job_check_device(const mr_job *job, const mr_side *side)
{
    if (mr_side_device(side, job->device) == job->device)
        return MOOR_OK;
    return mr_fail(MOOR_ERR_BAD_DEVICE, "the memory is on device %d and the stream on device %d",
                   side->stretch->device, job->device);
}

moor_status mr_job_check_side(mr_job *job, mr_side *side, uintptr_t address, size_t size,
                              bool queued)
{
    for (uintptr_t at = address; at - address < size; at += mr_side_reach(side, at)) {
        bool capturing = false;
        MR_TRY(mr_side_seek(side, at));
        if (side == &job->to && side->stretch->read_only)
            return mr_fail(MOOR_ERR_INVALID, "the memory at %p is read-only", (void *)at);
        if (queued && side->stretch->type == MR_MEMORY_PAGEABLE)
            MR_TRY(mr_job_capturing(job, &capturing));
        if (capturing)
            return mr_fail(MOOR_ERR_BUSY,
                           "the stream is capturing a graph, and the memory at %p is not pinned",
                           (void *)at);
    }
    return mr_side_seek(side, address);
}

moor_status mr_job_declare(mr_job *job, mr_side *side)
{
    if (side->undeclared && !job->blocking) {
        if (job->stream == NULL)
            MR_TRY(enter(job, &job->copier->allocator->devices[job->device]));
        MR_TRY(mr_use_found(side->region, &side->block, job->stream));
        if (mr_recording())
            mr_record_use_found(job->copier->allocator, &side->block, job->stream);
    }
    side->undeclared = false;
    return MOOR_OK;
}
