#include "copy/buffers.h"

#include "base/meta.h"
#include "base/status.h"

/* The work on a buffer takes a few milliseconds at most. A stream that is this late may be waiting
 * for something that the caller has yet to do. */
#define TIMEOUT_MS 100

/* Failing to pin can cost more than the copy that it was to speed up. */
#define RETRY_MS 1000

typedef struct mr_buffer_slab {
    struct mr_buffer_slab *next;
    mr_pinned *ram;
    mr_buffer buffers[];
} slab;

static void add_idle(mr_buffers *buffers, mr_buffer *buffer)
{
    buffer->next = buffers->idle;
    buffers->idle = buffer;
}

/* Fails unless it is in one registration, as a few MiB always are. */
static bool pin_slab(mr_buffers *buffers, slab *fresh)
{
    mr_buffer_shape shape = buffers->shape;
    size_t size = shape.per_slab * shape.size;
    mr_pin pin;
    if (mr_pinned_buffer(buffers->pins, buffers->device, size, &fresh->ram) != MOOR_OK)
        return false;
    if (!mr_pins_from(buffers->pins, mr_pinned_base(fresh->ram), buffers->device, &pin) ||
        pin.size < size) {
        (void)mr_pinned_destroy(fresh->ram);
        return false;
    }
    for (size_t i = shape.per_slab; i-- > 0;) {
        fresh->buffers[i].base = pin.base + i * shape.size;
        fresh->buffers[i].alias = pin.alias + i * shape.size;
        add_idle(buffers, &fresh->buffers[i]);
    }
    return true;
}

static void grow(mr_buffers *buffers)
{
    if (buffers->slab_count == buffers->shape.slabs || mr_clock_ms() < buffers->retry_at)
        return;
    slab *fresh = mr_meta_alloc(sizeof *fresh + buffers->shape.per_slab * sizeof(mr_buffer));
    if (fresh == NULL || !pin_slab(buffers, fresh)) {
        mr_meta_free(fresh);
        buffers->retry_at = mr_clock_ms() + RETRY_MS;
        return;
    }
    fresh->next = buffers->slabs;
    buffers->slabs = fresh;
    buffers->slab_count++;
}

static bool finished(const mr_buffers *buffers, const mr_buffer *buffer, unsigned timeout_ms)
{
    mr_backend *backend = buffers->pins->backend;
    bool done = false;
    return backend->ops->event_done(backend, buffers->device, buffer->event, timeout_ms, &done) ==
               MOOR_OK &&
           done;
}

/* Takes the busy buffer after `before`, or with NULL the first. */
static mr_buffer *unlist(mr_buffers *buffers, mr_buffer *before)
{
    mr_buffer **link = before != NULL ? &before->next : &buffers->busy;
    mr_buffer *buffer = *link;
    *link = buffer->next;
    if (buffers->newest == buffer)
        buffers->newest = before;
    return buffer;
}

/* A stream finishes in order, so of a run of its buffers only the first is worth polling. */
static mr_buffer *take_finished(mr_buffers *buffers)
{
    mr_buffer *before = NULL;
    for (mr_buffer *buffer = buffers->busy; buffer != NULL; buffer = buffer->next) {
        if ((before == NULL || before->stream != buffer->stream) && finished(buffers, buffer, 0))
            return unlist(buffers, before);
        before = buffer;
    }
    return NULL;
}

static mr_buffer *take_ready(mr_buffers *buffers)
{
    mr_buffer *buffer = buffers->idle == NULL ? take_finished(buffers) : NULL;
    if (buffer != NULL)
        return buffer;
    if (buffers->idle == NULL)
        grow(buffers);
    buffer = buffers->idle;
    if (buffer != NULL)
        buffers->idle = buffer->next;
    return buffer;
}

static mr_buffer *take_soonest(mr_buffers *buffers)
{
    mr_buffer *before = NULL;
    for (mr_buffer *buffer = buffers->busy; buffer != NULL; buffer = buffer->next) {
        if (!buffer->overdue)
            return unlist(buffers, before);
        before = buffer;
    }
    return NULL;
}

/* Puts back a buffer that was awaited in vain, so that nobody waits for its stream again. */
static void give_up_on(mr_buffers *buffers, mr_buffer *late)
{
    mr_mutex_lock(&buffers->lock);
    late->next = buffers->busy;
    buffers->busy = late;
    if (buffers->newest == NULL)
        buffers->newest = late;
    for (mr_buffer *buffer = late; buffer != NULL; buffer = buffer->next)
        buffer->overdue |= buffer->stream == late->stream;
    mr_mutex_unlock(&buffers->lock);
}

mr_buffer *mr_buffers_take(mr_buffers *buffers, bool may_wait)
{
    mr_backend *backend = buffers->pins->backend;
    mr_mutex_lock(&buffers->lock);
    mr_buffer *ready = take_ready(buffers);
    mr_buffer *buffer = ready == NULL && may_wait ? take_soonest(buffers) : ready;
    mr_mutex_unlock(&buffers->lock);
    if (buffer == NULL)
        return NULL;
    if (ready == NULL && !finished(buffers, buffer, TIMEOUT_MS)) {
        give_up_on(buffers, buffer);
        return NULL;
    }
    if (buffer->event == NULL &&
        backend->ops->event_create(backend, buffers->device, &buffer->event) != MOOR_OK) {
        mr_buffers_give(buffers, buffer);
        return NULL;
    }
    return buffer;
}

void mr_buffers_give(mr_buffers *buffers, mr_buffer *buffer)
{
    mr_mutex_lock(&buffers->lock);
    add_idle(buffers, buffer);
    mr_mutex_unlock(&buffers->lock);
}

moor_status mr_buffers_mark(mr_buffers *buffers, mr_buffer *buffer, void *stream)
{
    mr_backend *backend = buffers->pins->backend;
    buffer->stream = stream;
    buffer->overdue = false;
    return backend->ops->event_record(backend, buffers->device, buffer->event, stream);
}

void mr_buffers_give_marked(mr_buffers *buffers, mr_buffer *buffer)
{
    mr_mutex_lock(&buffers->lock);
    buffer->next = NULL;
    *(buffers->newest != NULL ? &buffers->newest->next : &buffers->busy) = buffer;
    buffers->newest = buffer;
    mr_mutex_unlock(&buffers->lock);
}

moor_status mr_buffers_destroy(mr_buffers *buffers)
{
    mr_backend *backend = buffers->pins->backend;
    moor_status status = MOOR_OK;
    while (buffers->slabs != NULL) {
        slab *doomed = buffers->slabs;
        buffers->slabs = doomed->next;
        for (size_t i = 0; i < buffers->shape.per_slab; i++) {
            mr_event event = doomed->buffers[i].event;
            if (event != NULL)
                status = mr_first_failure(
                    status, backend->ops->event_destroy(backend, buffers->device, event));
        }
        status = mr_first_failure(status, mr_pinned_destroy(doomed->ram));
        mr_meta_free(doomed);
    }
    return status;
}
