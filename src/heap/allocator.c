#include "heap/allocator.h"

#include "base/kind.h"
#include "base/meta.h"
#include "base/status.h"
#include "heap/heap.h"

#include <stdio.h>

moor_status mr_allocator_init(mr_allocator *allocator, mr_backend *backend,
                              const mr_settings *settings)
{
    allocator->backend = backend;
    allocator->settings = *settings;
    mr_stream_reset(&allocator->idle, MR_STREAM_IDLE, NULL);
    mr_stream_reset(&allocator->never, MR_STREAM_GRAPH, NULL);
    allocator->devices = mr_meta_alloc((size_t)backend->device_count * sizeof(mr_device));
    if (allocator->devices == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (int index = 0; index < backend->device_count; index++)
        mr_device_init(&allocator->devices[index], backend, index);
    moor_status status = mr_pins_open(&allocator->pins, backend);
    if (status == MOOR_OK && (status = mr_tracker_init(&allocator->tracker)) != MOOR_OK)
        mr_pins_close(&allocator->pins);
    if (status != MOOR_OK)
        mr_meta_free(allocator->devices);
    return status;
}

moor_status mr_allocator_quiesce(mr_allocator *allocator, uint64_t devices)
{
    moor_status status = MOOR_OK;
    for (int index = 0; index < allocator->backend->device_count; index++) {
        mr_device *device = &allocator->devices[index];
        device->captures = device->unnamed_captures = 0; /* an announcement that was never ended */
        /* Memory goes whatever comes of this, so a passing failure must not end the wait. */
        if (((devices >> index & 1) || mr_device_involved(device)) &&
            mr_device_sync(device) != MOOR_OK)
            status = mr_first_failure(status, mr_device_sync(device));
    }
    return status;
}

void mr_allocator_disable_in_child(mr_allocator *allocator)
{
    allocator->forked = true;
    for (int index = 0; index < allocator->backend->device_count; index++)
        allocator->devices[index].forked = true;
    mr_tracker_disable_in_child(&allocator->tracker);
}

static MR_NOINLINE moor_status lacks_kind(const mr_backend *backend, moor_kind wanted)
{
    char names[128] = "";
    size_t length = 0;
    for (uint32_t kinds = backend->kinds; kinds != 0; kinds &= kinds - 1)
        length +=
            (size_t)snprintf(names + length, sizeof names - length, "%s%s", length != 0 ? ", " : "",
                             mr_kind_name((moor_kind)mr_lowest_bit(kinds)));
    return mr_fail(MOOR_ERR_UNSUPPORTED, "backend %s has no %s memory; its kinds are %s",
                   backend->ops->name, mr_kind_name(wanted), names);
}

moor_status mr_allocator_resolve(mr_allocator *allocator, int *index)
{
    mr_backend *backend = allocator->backend;
    return *index == MOOR_CURRENT_DEVICE ? backend->ops->current_device(backend, index) : MOOR_OK;
}

moor_status mr_allocator_place(mr_allocator *allocator, moor_kind kind, int index,
                               mr_device **device)
{
    int count = allocator->backend->device_count;
    if ((unsigned)kind >= MR_KINDS)
        return mr_fail(MOOR_ERR_INVALID, "%d is no kind of memory", (int)kind);
    if ((allocator->backend->kinds & MR_KIND_BIT(kind)) == 0)
        return lacks_kind(allocator->backend, kind);
    if (index == MOOR_NO_DEVICE && mr_kind_needs_no_device(kind)) {
        *device = NULL;
        return MOOR_OK;
    }
    if (index < 0 || index >= count)
        return mr_fail(MOOR_ERR_BAD_DEVICE, "there is no device %d: backend %s has 0 to %d", index,
                       allocator->backend->ops->name, count - 1);
    *device = &allocator->devices[index];
    return MOOR_OK;
}

moor_status mr_allocator_sync(mr_allocator *allocator, mr_device *also)
{
    return mr_allocator_sync_with(allocator, also != NULL ? (uint64_t)1 << also->index : 0);
}

moor_status mr_allocator_sync_with(mr_allocator *allocator, uint64_t devices)
{
    for (int index = 0; index < allocator->backend->device_count; index++) {
        mr_device *device = &allocator->devices[index];
        if ((devices >> index & 1) || mr_device_involved(device))
            MR_TRY(mr_device_sync(device));
    }
    return MOOR_OK;
}

moor_status mr_stream_check_attached(const moor_stream *stream)
{
    if (MR_LOAD(stream->type) != MR_STREAM_ATTACHED)
        return mr_fail(MOOR_ERR_INVALID, "the stream is detached");
    return MOOR_OK;
}

static moor_status check_attached(const mr_allocator *allocator, const moor_stream *stream)
{
    uintptr_t offset = (uintptr_t)stream->device - (uintptr_t)allocator->devices;
    if (offset >= (size_t)allocator->backend->device_count * sizeof(mr_device))
        return mr_fail(MOOR_ERR_INVALID, "the stream belongs to another context");
    return mr_stream_check_attached(stream);
}

static moor_status enter_raw(mr_allocator *allocator, mr_device *device, void *native,
                             moor_stream **stream)
{
    bool capturing = false;
    moor_status status = mr_device_raw(device, native, stream, &capturing);
    if (status != MOOR_OK)
        *stream = capturing ? &allocator->never : &device->whole;
    return status;
}

/* An announcement for the device covers only the private pools. */
static bool is_announced(const moor_stream *stream, const moor_pool *pool)
{
    return MR_LOAD(stream->capture) != NULL || (MR_LOAD(stream->device->unnamed_captures) != 0 &&
                                                pool != NULL && mr_pool_is_private(pool));
}

moor_status mr_stream_enter(mr_allocator *allocator, mr_device *device, const moor_pool *pool,
                            moor_stream *argument, moor_stream **stream)
{
    if (mr_is_stream_object(argument)) {
        *stream = argument;
        MR_TRY(check_attached(allocator, argument));
        if (is_announced(argument, pool) || !mr_found_capturing(argument))
            return MOOR_OK;
        return enter_raw(allocator, argument->device, argument->native, stream);
    }
    if (argument == MOOR_STREAM_IDLE || (argument == NULL && device == NULL)) {
        *stream = &allocator->idle;
        return MOOR_OK;
    }
    if (device == NULL)
        return mr_fail(
            MOOR_ERR_BAD_DEVICE,
            "memory on MOOR_NO_DEVICE takes NULL, MOOR_STREAM_IDLE or an attached stream");
    if (argument == NULL || argument == MOOR_STREAM_UNKNOWN) {
        *stream = argument == NULL ? mr_device_legacy(device) : &device->whole;
        return MOOR_OK;
    }
    return enter_raw(allocator, device, mr_raw_native(argument), stream);
}
