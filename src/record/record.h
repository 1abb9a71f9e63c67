/* What the public calls tell the recorders. An allocation is recorded after it has happened and a
 * free before, so an address is never live twice, whichever threads handle it.
 *
 * Check mr_recording first. Each call then passes over a context that is not recorded. */
#ifndef MR_RECORD_RECORD_H
#define MR_RECORD_RECORD_H

#include "heap/allocator.h"
#include "record/log.h"

MR_INLINE bool mr_recording(void)
{
    return MR_UNLIKELY(__atomic_load_n(&mr_recorders, __ATOMIC_RELAXED) != 0);
}

/* After an allocation that gave `status`, which it returns. */
moor_status mr_record_alloc(moor_status status, const moor_pool *pool, size_t size,
                            const moor_stream *stream, void *const *pointer);

/* Before a free, which may yet be refused. */
void mr_record_free(const mr_allocator *allocator, const void *pointer, const moor_stream *stream);

/* After a free was refused: if there is such a block, it is recorded as allocated again. */
void mr_record_revive(const mr_allocator *allocator, const void *pointer);

/* After a use has been declared, or a name set, on the block that holds `pointer`. */
void mr_record_use(const mr_allocator *allocator, const void *pointer, const moor_stream *stream);
void mr_record_name(const mr_allocator *allocator, const void *pointer);

/* Likewise for a pool's block that has been looked up. */
void mr_record_use_found(const mr_allocator *allocator, const moor_info *block,
                         const moor_stream *stream);

/* The ALLOCATE, FREE or FAILURE of device memory that a client asks of the driver. Only the flight
 * recording gets it, since a replay of the log would put it in a pool and under the limit. */
void mr_record_foreign(const mr_allocator *allocator, mr_record_type type, int device,
                       uint64_t address, size_t size);

/* Before a pool is destroyed by force. It records nothing if that is going to be refused. */
void mr_record_destroy(moor_pool *pool);

/* Before the context is closed. */
void mr_record_close(mr_allocator *allocator);

#endif
