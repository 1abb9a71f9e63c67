/* The sizes here were measured on an H200 behind PCIe 5. */
#include "copy/batch.h"

#include "base/meta.h"
#include "record/record.h"

/* The kernel takes 5 us longer to start than a copy engine, which needs up to 2 us a copy. */
#define FEW 4

/* A copy engine's rate is 5% above the kernel's, which from these sizes pays for its start. */
#define DRIVER_FROM_ACROSS MR_MIB
#define DRIVER_FROM_WITHIN (32 * MR_MIB)

/* From this size, a driver that takes lists quickly keeps the link full. Unlike the kernel, it does
 * not wait its turn beside the program's kernels. */
#define LISTS_FROM (32 * MR_KIB)

/* Towards the host, such a driver has done this many before the kernel has. */
#define FEW_TO_HOST 16

/* The backend's own width fills the link; device memory needs far more. */
#define WIDTH_WITHIN 128

/* One warp does an entry, so larger transfers are cut up to keep all of them busy. */
#define ENTRY_SIZE (16 * MR_KIB)

/* The first tables are short, so that the device starts early. They grow by this much. */
#define TABLE_STEP ((size_t)256)

/* For each side: one for every few transfers, up to about the segments of a large pinned pool. */
#define TRANSFERS_PER_WINDOW 4
#define MOST_WINDOWS 1024

size_t mr_batch_kernel_below(const moor_batch_options *options, size_t count, bool within)
{
    if (options->method == MOOR_BATCH_KERNEL)
        return SIZE_MAX;
    if (options->method == MOOR_BATCH_DRIVER || (count != 0 && count <= FEW))
        return 0;
    return within ? DRIVER_FROM_WITHIN : DRIVER_FROM_ACROSS;
}

unsigned mr_batch_width(const moor_batch_options *options, bool within)
{
    return options->width == 0 && within ? WIDTH_WITHIN : options->width;
}

void mr_batch_open(mr_batch *batch, mr_job *job, const moor_batch_options *options, size_t count)
{
    batch->job = job;
    batch->count = count;
    batch->kernel_demanded = options->method == MOOR_BATCH_KERNEL;
    batch->port = NULL;
    batch->to = batch->from = (mr_windows){0};
    for (size_t within = 0; within < MR_COUNT(batch->tables); within++)
        batch->tables[within] =
            (mr_copy_table){.below = mr_batch_kernel_below(options, count, within),
                            .width = mr_batch_width(options, within)};
    batch->quick_lists = !batch->kernel_demanded && job->backend->quick_lists &&
                         job->native != NULL && job->native != MR_NATIVE_LEGACY;
    if (batch->quick_lists)
        batch->tables[0].below = mr_min(batch->tables[0].below, LISTS_FROM);
    for (size_t i = 0; i < MR_COUNT(batch->lists); i++)
        batch->lists[i].count = 0;
}

/* ---- The driver ---- */

static moor_status queue_list(const mr_job *job, mr_copy_list *list)
{
    mr_backend *backend = job->backend;
    size_t count = list->count;
    list->count = 0;
    if (count == 0)
        return MOOR_OK;
    if (count == 1)
        return backend->ops->copy(backend, job->device, job->native, list->route, list->items[0]);
    return backend->ops->copy_many(backend, job->device, job->native, list->route, list->items,
                                   count);
}

static moor_status open_device(const mr_job *job, int index)
{
    mr_device *device;
    MR_TRY(mr_allocator_place(job->copier->allocator, MOOR_DEVICE, index, &device));
    return mr_device_open(device);
}

static moor_status add_to_list(mr_batch *batch, mr_direction direction, moor_transfer transfer)
{
    const mr_job *job = batch->job;
    mr_copy_list *list = &batch->lists[direction];
    mr_route route = {.direction = direction};
    if (direction == MR_DEVICE_TO_DEVICE) {
        route.to_device = mr_side_device(&job->to, job->device);
        route.from_device = mr_side_device(&job->from, job->device);
        MR_TRY(open_device(job, route.to_device));
        MR_TRY(open_device(job, route.from_device));
    }
    if (list->count != 0 &&
        (list->count == MR_LIST_LENGTH || list->route.to_device != route.to_device ||
         list->route.from_device != route.from_device))
        MR_TRY(queue_list(job, list));
    list->route = route;
    list->items[list->count++] = transfer;
    return MOOR_OK;
}

/* ---- The kernel ---- */

static void forgo_kernel(mr_batch *batch)
{
    batch->tables[0].below = batch->tables[1].below = 0;
}

/* Without the memory, every transfer takes the long way. */
static void open_windows(mr_batch *batch)
{
    if (batch->to.items != NULL)
        return;
    size_t room = mr_min(batch->count / TRANSFERS_PER_WINDOW, MOST_WINDOWS);
    mr_window *items = room != 0 ? mr_meta_alloc(2 * room * sizeof *items) : NULL;
    if (items != NULL) {
        batch->to = (mr_windows){.items = items, .room = room};
        batch->from = (mr_windows){.items = items + room, .room = room};
    }
}

/* Leaves the port NULL if the driver must do the work. */
static moor_status ready_kernel(mr_batch *batch)
{
    mr_job *job = batch->job;
    bool capturing;
    /* A graph would read its tables long after they were reused. */
    MR_TRY(mr_job_capturing(job, &capturing));
    if (capturing)
        return MOOR_OK;
    moor_status loaded = job->backend->ops->gather_load(job->backend, job->device);
    if (loaded == MOOR_OK)
        batch->port = mr_copier_port(job->copier, job->device);
    if (batch->port != NULL)
        open_windows(batch);
    return batch->kernel_demanded ? loaded : MOOR_OK;
}

static void drop_table(mr_batch *batch, mr_copy_table *table)
{
    if (table->buffer != NULL)
        mr_buffers_give(&batch->port->tables, table->buffer);
    table->buffer = NULL;
    table->count = table->room = 0;
}

static moor_status launch(mr_batch *batch, mr_copy_table *table)
{
    const mr_job *job = batch->job;
    mr_buffer *buffer = table->buffer;
    if (buffer == NULL || table->count == 0)
        return MOOR_OK;
    MR_TRY(job->backend->ops->gather(job->backend, job->device, job->native, buffer->alias,
                                     table->count, table->width));
    table->buffer = NULL;
    table->count = table->room = 0;
    table->launches++;
    table->ends[1] = table->ends[0];
    table->ends[0] = buffer->event;
    MR_TRY(mr_buffers_mark(&batch->port->tables, buffer, job->native));
    mr_buffers_give_marked(&batch->port->tables, buffer);
    return MOOR_OK;
}

/* Whether the device has the whole of the last launch still before it. */
static bool device_has_enough(const mr_job *job, const mr_copy_table *table)
{
    bool done = true;
    return table->ends[1] != NULL &&
           job->backend->ops->event_done(job->backend, job->device, table->ends[1], 0, &done) ==
               MOOR_OK &&
           !done;
}

/* Each launch leaves a gap on the link, and beside other kernels it waits its turn. So a table is
 * launched only when it is full or the device is about to need it. With no table to be had, this
 * leaves no room. */
static moor_status make_room(mr_batch *batch, mr_copy_table *table)
{
    size_t capacity = batch->job->copier->tuning.tables.size / sizeof(moor_transfer);
    if (table->buffer != NULL && table->count < capacity && device_has_enough(batch->job, table)) {
        table->room = mr_min(table->count + 2 * TABLE_STEP, capacity);
        return MOOR_OK;
    }
    MR_TRY(launch(batch, table));
    if (batch->port == NULL)
        MR_TRY(ready_kernel(batch));
    table->buffer = batch->port != NULL ? mr_buffers_take(&batch->port->tables, true) : NULL;
    if (table->buffer == NULL)
        forgo_kernel(batch);
    else
        table->room = mr_min(mr_min(table->launches + 1, 4) * TABLE_STEP, capacity);
    return MOOR_OK;
}

MR_INLINE void add_entry(mr_copy_table *table, uintptr_t to, uintptr_t from, size_t size)
{
    moor_transfer *entries = (moor_transfer *)table->buffer->base;
    entries[table->count++] = (moor_transfer){(void *)to, (void *)from, size};
}

moor_status mr_batch_warm_up(mr_batch *batch)
{
    mr_copy_table *table = &batch->tables[0];
    if (table->below == 0 || batch->job->device == MOOR_NO_DEVICE)
        return MOOR_OK;
    MR_TRY(ready_kernel(batch));
    table->buffer = batch->port != NULL ? mr_buffers_take(&batch->port->tables, false) : NULL;
    return MOOR_OK;
}

static void learn(mr_batch *batch, moor_transfer transfer, uintptr_t to, uintptr_t from)
{
    mr_windows_learn(&batch->to, &batch->job->to, (uintptr_t)transfer.to, to);
    mr_windows_learn(&batch->from, &batch->job->from, (uintptr_t)transfer.from, from);
}

static bool is_for_driver(const mr_batch *batch, mr_direction direction, size_t size)
{
    return size >= batch->tables[direction == MR_DEVICE_TO_DEVICE].below ||
           (batch->quick_lists && direction == MR_TO_HOST && batch->count <= FEW_TO_HOST);
}

moor_status mr_batch_add(mr_batch *batch, mr_direction direction, moor_transfer transfer)
{
    mr_job *job = batch->job;
    mr_copy_table *table = &batch->tables[direction == MR_DEVICE_TO_DEVICE];
    bool listed = is_for_driver(batch, direction, transfer.size);
    /* The long way would take as long as the driver does for a transfer of a quick list. */
    bool hurried =
        batch->quick_lists && direction != MR_DEVICE_TO_DEVICE && batch->count > MR_LIST_LENGTH;
    if (listed && !hurried)
        return add_to_list(batch, direction, transfer);
    uintptr_t to = mr_side_alias(&job->to, (uintptr_t)transfer.to, job->device);
    uintptr_t from = mr_side_alias(&job->from, (uintptr_t)transfer.from, job->device);
    size_t done = 0;
    if (listed && to != 0 && from != 0) {
        open_windows(batch);
        learn(batch, transfer, to, from);
    }
    while (!listed && to != 0 && from != 0) {
        if (table->count == table->room)
            MR_TRY(make_room(batch, table));
        if (table->buffer == NULL)
            break;
        size_t size = mr_min(transfer.size - done, ENTRY_SIZE);
        add_entry(table, to + done, from + done, size);
        done += size;
        if (done == transfer.size) {
            learn(batch, transfer, to, from);
            return MOOR_OK;
        }
    }
    return add_to_list(batch, direction,
                       (moor_transfer){(char *)transfer.to + done,
                                       (const char *)transfer.from + done, transfer.size - done});
}

/* The window that holds one side of the next transfer, if its block needs nothing more. */
MR_INLINE const mr_window *admit(mr_batch *batch, bool to, const moor_transfer *next, size_t ahead)
{
    mr_windows *windows = to ? &batch->to : &batch->from;
    uintptr_t address = (uintptr_t)(to ? next->to : next->from);
    const mr_window *window = mr_windows_nearest(windows, address);
    if (MR_UNLIKELY(!mr_covers(window->base, window->size, address, next->size)))
        return NULL;
    if (window->crowd == NULL ||
        mr_covers(windows->block, windows->block_size, address, next->size))
        return window;
    if (!mr_windows_enter_crowd(windows, window->crowd, next, ahead, to, batch->job->stream))
        return NULL;
    if (mr_recording())
        mr_record_use(batch->job->copier->allocator, (const void *)address, batch->job->stream);
    return window;
}

/* Beginning a list and queueing it are left to the long way. */
static bool extend_list(mr_copy_list *list, const moor_transfer *next)
{
    if (list->count == 0 || list->count == MR_LIST_LENGTH)
        return false;
    list->items[list->count++] = *next;
    return true;
}

MR_INLINE bool add_known(mr_batch *batch, const moor_transfer *next, size_t ahead)
{
    uintptr_t to = (uintptr_t)next->to;
    uintptr_t from = (uintptr_t)next->from;
    size_t size = next->size;
    if (MR_UNLIKELY(size == 0 || to - from < size || from - to < size))
        return false;
    const mr_window *target = admit(batch, true, next, ahead);
    const mr_window *source = target != NULL ? admit(batch, false, next, ahead) : NULL;
    if (MR_UNLIKELY(source == NULL || !(target->on_device | source->on_device)))
        return false;
    mr_copy_table *table = &batch->tables[target->on_device & source->on_device];
    if (MR_UNLIKELY(size >= table->below))
        return table == batch->tables &&
               extend_list(&batch->lists[target->on_device ? MR_TO_DEVICE : MR_TO_HOST], next);
    if (MR_UNLIKELY(size > (table->room - table->count) * ENTRY_SIZE))
        return false;
    to += target->to_alias;
    from += source->to_alias;
    for (size_t done = 0; done < size; done += ENTRY_SIZE)
        add_entry(table, to + done, from + done, mr_min(size - done, ENTRY_SIZE));
    return true;
}

size_t mr_batch_add_known(mr_batch *batch, const moor_transfer *transfers, size_t count)
{
    size_t added = 0;
    if (batch->to.count == 0 || batch->from.count == 0)
        return 0;
    while (added < count && add_known(batch, &transfers[added], count - added - 1))
        added++;
    return added;
}

moor_status mr_batch_close(mr_batch *batch, moor_status status)
{
    for (size_t i = 0; i < MR_COUNT(batch->tables); i++) {
        if (status == MOOR_OK)
            status = launch(batch, &batch->tables[i]);
        drop_table(batch, &batch->tables[i]);
    }
    for (size_t i = 0; i < MR_COUNT(batch->lists) && status == MOOR_OK; i++)
        status = queue_list(batch->job, &batch->lists[i]);
    mr_meta_free(batch->to.items);
    return status;
}
