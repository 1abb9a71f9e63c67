/* How an exporter knows that a block is imported, with no thread and no descriptor for each.
 *
 * A context has one memfd with no contents, in which each block has a byte. For every import, the
 * exporter opens that file anew, read-locks the byte, and sends the descriptor. Such a lock belongs
 * to the open file description, so the kernel keeps it exactly as long as a message in flight, a
 * descriptor or a mapping refers to that. The importer keeps only a mapping.
 *
 * A child of fork closes any such descriptor that it has inherited in passing. */
#ifndef MR_TRACK_IMPORT_LOCK_H
#define MR_TRACK_IMPORT_LOCK_H

#include "base/lock.h"

#include <moorage/moorage.h>

/* All zero is one that is not open. */
typedef struct mr_import_locks {
    mr_mutex lock; /* guards opening; innermost */
    bool open;
    int file;
} mr_import_locks;

/* ---- The exporter ---- */

/* May be repeated. Fails where the system has no such locks. */
moor_status mr_import_locks_open(mr_import_locks *locks);
void mr_import_locks_close(mr_import_locks *locks);

/* A new descriptor that locks `byte`, which is not 0. */
moor_status mr_import_lock_take(const mr_import_locks *locks, uint64_t byte, int *fd);

/* One system call. True if in doubt. */
bool mr_import_lock_held(const mr_import_locks *locks, uint64_t byte);

/* ---- The importer ---- */

/* Comes before such a descriptor is received. */
void mr_import_lock_expect(void);

/* Keeps the lock after `fd` is closed. `inherited`: so does each child of fork, until it ends. */
moor_status mr_import_lock_keep(int fd, bool inherited, void **mapping);

/* `mapping` may be NULL. */
void mr_import_lock_release(void *mapping);

#endif
