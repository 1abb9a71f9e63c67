/* For libraries that share one heap: the process's own context, and who holds how much of it. The
 * rules at the top of moorage.h apply. */
#ifndef MOORAGE_CLIENT_H
#define MOORAGE_CLIENT_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The context that all adapters in the process share, opened on first use with the default options.
 * It lasts as long as the process, and moor_close refuses it. If it was open at a fork, the
 * child gets the parent's, which refuses work there. */
MOOR_API moor_status moor_context_default(moor_context **context);

/* Says that a pool will serve code that knows nothing of Moorage, as the preload's do. From then on
 * moor_pool_tag and moor_device_reset, which would take that code's memory away, give
 * MOOR_ERR_BUSY. So does this call, if the pool has a tag. */
MOOR_API moor_status moor_pool_protect(moor_pool *pool);

typedef struct moor_client moor_client;

/* The client of that name, such as "cupy", made on first use. It lasts as long as the context. */
MOOR_API moor_status moor_client_get(moor_context *context, const char *name, moor_client **client);

/* Adds to what the client holds of that kind of memory; a free is a negative `bytes`. Clients count
 * for themselves, so that a block need not remember whose it is. A count that would fall below
 * zero is refused. Takes no lock. */
MOOR_API moor_status moor_client_count(moor_client *client, moor_kind kind, int device,
                                       ptrdiff_t bytes);

/* Counts device memory that the client got from the driver itself, so that `moorage top` and
 * `moorage run --report` show it. It is in no pool, under no limit and in no MOORAGE_TRACE file.
 * To remove it, pass the same device and size, and the `id` that adding it gave, once. */
MOOR_API moor_status moor_client_add_foreign(moor_client *client, int device, size_t size,
                                             uint64_t *id);
MOOR_API moor_status moor_client_remove_foreign(moor_client *client, int device, size_t size,
                                                uint64_t id);

/* Tells `moorage run --report` that the driver had no room for such memory. */
MOOR_API moor_status moor_client_fail_foreign(moor_client *client, int device, size_t size);

typedef void moor_client_update_fn(void *user);

/* For a client that keeps counts of its own: `update` is called before each walk reads the client,
 * to pass on what has changed with moor_client_count. A client has at most one, and keeps it. */
MOOR_API moor_status moor_client_on_walk(moor_client *client, moor_client_update_fn *update,
                                         void *user);

/* Lets a thread of the library call that `update` too, whenever `moorage top` asks, until the
 * context is closed or the process has ended. There it may use no file descriptor, and open or
 * close no context. Without this, `moorage top` shows what the client last passed on. */
MOOR_API moor_status moor_client_allow_background(moor_client *client);

typedef struct moor_client_use {
    size_t struct_size;
    const char *name;
    moor_kind kind;
    int device;
    size_t bytes;
    size_t peak;
} moor_client_use;

/* Return nonzero to stop the walk. */
typedef int moor_client_fn(void *user, const moor_client_use *use);

/* Visits each client once for every kind and device on which it has ever held something. */
MOOR_API moor_status moor_client_walk(moor_context *context, moor_client_fn *visit, void *user);

#ifdef __cplusplus
}
#endif
#endif
