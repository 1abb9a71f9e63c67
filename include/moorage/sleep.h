/* Giving physical memory back while the addresses stay: whole pools by tag, and parts of a sparse
 * buffer. Both need a paged pool. The rules at the top of moorage.h apply. */
#ifndef MOORAGE_SLEEP_H
#define MOORAGE_SLEEP_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Names a pool, or a private pool, for moor_sleep; NULL removes the tag. Several may share one. A
 * parent's tag does not reach its private pools. At most MOOR_NAME_SIZE - 1 bytes. */
MOOR_API moor_status moor_pool_tag(moor_pool *pool, const char *tag);

/* Makes a private pool with that tag, which moor_capture_begin refuses. With no graphs, its wholly
 * free pages go to other pools and to trims, as its parent's do. Release it as any private pool. */
MOOR_API moor_status moor_tagged_pool_create(moor_pool *parent, const char *tag, moor_pool **pool);

/* Do not keep the contents: after the wake they are undefined. */
#define MOOR_SLEEP_DROP 0x1u

/* Waits for the device, and gives back all the device memory of the pools with that tag, or with
 * NULL of all tagged pools. Contents are kept in the device's default pinned pool. Until the wake
 * no work may use their blocks; those can be freed, and allocating returns MOOR_ERR_BUSY. Pools
 * that are asleep already stay as they are. After a failure the others are all still awake. The
 * free pages of their parents and siblings go too, as in a trim.
 *
 * Returns MOOR_ERR_BUSY during a capture or another sleep or wake, and while a block is imported,
 * has had a dma-buf made of it or has a pool inside it, and then the message has the address of
 * one that is shared; and MOOR_ERR_INVALID if no pool has that
 * tag. No other call that allocates from those pools or copies their memory may be running. */
MOOR_API moor_status moor_sleep(moor_context *context, const char *tag, uint64_t flags);

/* Puts memory back at the same addresses, so that pointers and captured graphs work again, and
 * waits until the contents are there. All or nothing: after a failure it holds no more device
 * memory than before, and can be tried again. */
MOOR_API moor_status moor_wake(moor_context *context, const char *tag);

/* What one sleep or wake has done, in bytes. */
typedef struct moor_moved {
    size_t struct_size;
    size_t device; /* of the pools' own pages, given back or taken */
    size_t copied; /* to or from pinned memory */
} moor_moved;
#define MOOR_MOVED_INIT MOOR_STRUCT_INIT(moor_moved)

/* Give back the pinned memory that the contents lay in. The next sleep must then pin it again. */
#define MOOR_WAKE_RELEASE 0x1u

/* As moor_sleep and moor_wake. `moved` may be NULL. */
MOOR_API moor_status moor_sleep_with(moor_context *context, const char *tag, uint64_t flags,
                                     moor_moved *moved);
MOOR_API moor_status moor_wake_with(moor_context *context, const char *tag, uint64_t flags,
                                    moor_moved *moved);

/* The bytes of all the pools with one tag. A parent's leave out its private pools'. */
typedef struct moor_tag_use {
    size_t struct_size;
    char tag[MOOR_NAME_SIZE];
    size_t requested; /* by live blocks, asleep or not */
    size_t reserved;  /* on the devices now */
    size_t asleep;    /* that a wake will take */
    size_t saved;     /* in pinned memory */
} moor_tag_use;

/* Return nonzero to stop the walk. */
typedef int moor_tag_fn(void *user, const moor_tag_use *use);

/* Visits each tag once, in the order of strcmp. */
MOOR_API moor_status moor_tag_walk(moor_context *context, moor_tag_fn *visit, void *user);

/* Reserves that range of addresses for a paged pool, so that blocks can be put where an earlier
 * process had them, with MOOR_ALLOC_REQUIRE_ADDRESS. The pool uses it as any other, for blocks on
 * `stream`. `flags` is MOOR_PAGE_SMALL (pool.h) or 0. It does nothing if the pool has the range
 * already, and is MOOR_ERR_ADDRESS_TAKEN if a page or another heap has it. Only for CUDA and the
 * model, which also refuse a short range; 64 MiB from the start of a moor_page's `space` will do.
 */
MOOR_API moor_status moor_pool_add_addresses(moor_pool *pool, void *base, size_t size,
                                             uint64_t flags, moor_stream *stream);

/* A range of device addresses of which only the committed parts take memory. That counts as the
 * pool's, within its limit, and sleeps with it. Lookup finds the range, with no pool. */
typedef struct moor_sparse moor_sparse;

/* `page_size` is the unit of commitment, a multiple of the device's granularity; 0 means that,
 * which is mostly 2 MiB. The driver charges by the page, so larger ones commit faster. A pool
 * cannot be destroyed before its sparse buffers, unless by force. */
MOOR_API moor_status moor_sparse_create(moor_pool *pool, size_t size, size_t page_size,
                                        moor_sparse **sparse);

/* Waits for the device first. */
MOOR_API moor_status moor_sparse_destroy(moor_sparse *sparse);

typedef struct moor_sparse_info {
    size_t struct_size;
    void *base;
    size_t size;
    size_t page_size;
    size_t committed;
} moor_sparse_info;
#define MOOR_SPARSE_INFO_INIT MOOR_STRUCT_INIT(moor_sparse_info)

MOOR_API moor_status moor_sparse_query(moor_sparse *sparse, moor_sparse_info *info);

/* Commits every page that the range touches, all or nothing. Committed pages keep their contents,
 * and new ones are ready for any stream. */
MOOR_API moor_status moor_sparse_commit(moor_sparse *sparse, size_t offset, size_t size);

/* Releases the pages that lie wholly in the range, after waiting for the work queued on `stream`:
 * none with MOOR_STREAM_IDLE, and the whole device's with MOOR_STREAM_UNKNOWN. */
MOOR_API moor_status moor_sparse_release(moor_sparse *sparse, size_t offset, size_t size,
                                         moor_stream *stream);

#ifdef __cplusplus
}
#endif
#endif
