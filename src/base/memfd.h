/* Files in RAM that another process can map. Touching a mapping past the end of its file raises
 * SIGBUS, so each is sealed against shrinking. */
#ifndef MR_BASE_MEMFD_H
#define MR_BASE_MEMFD_H

#include <moorage/moorage.h>

#include <stdbool.h>

/* Of zeros. With `huge` it is of reserved huge pages, and `size` a multiple of those. */
moor_status mr_memfd_create(size_t size, bool huge, int *fd);

/* Whether the file cannot shrink, by now. */
bool mr_memfd_seal(int fd);

/* The size of the file's pages, if it holds those bytes and always will; else 0. */
size_t mr_memfd_page_if_holding(int fd, uint64_t offset, uint64_t size);

/* Opens the file anew with `access`, and locks those bytes for as long as a descriptor or a mapping
 * of that opening lasts, in any process. Returns the descriptor, or -1 with errno set. */
int mr_memfd_lock(int fd, int access, uint64_t offset, uint64_t size);

/* Its two steps. */
int mr_memfd_reopen(int fd, int access);
bool mr_memfd_lock_opening(int opened, uint64_t offset, uint64_t size);

/* Whether such a lock covers any of the bytes; in doubt, true. */
bool mr_memfd_locked(int fd, uint64_t offset, uint64_t size);

/* Closed on exec. */
moor_status mr_memfd_copy(int fd, int *copy);

#endif
