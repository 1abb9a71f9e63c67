#include "memory/scrub.h"

#include "base/sanitizers.h"
#include "base/status.h"

#include <string.h>

/* Not on the block's stream: a capture would record the fill, and the caller may rightly free the
 * block as idle. On a stream of its own it also waits for nobody's work. */
static moor_status scrub_device(mr_backend *backend, int device, uintptr_t start, size_t size)
{
    void *stream;
    MR_TRY(backend->ops->stream_create(backend, device, &stream));
    moor_status status = backend->ops->fill(backend, device, stream, start, 0, size);
    if (status == MOOR_OK)
        status = backend->ops->stream_sync(backend, device, stream);
    return mr_first_failure(status, backend->ops->stream_destroy(backend, device, stream));
}

moor_status mr_scrub(const mr_source *source, bool checked, uintptr_t start, size_t size)
{
    if (mr_kind_on_device(source->memory.kind))
        return scrub_device(source->device->backend, source->device->index, start, size);
    if (checked)
        mr_sanitizers_tell(start, size, MR_BYTES_DEFINED);
    memset((void *)start, 0, size);
    return MOOR_OK;
}
