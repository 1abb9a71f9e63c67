/* Copy-on-write, in a child of fork, for memory that the parent maps shared from a file.
 *
 * Memory that a device reaches cannot be private in the parent: a fork would copy every pinned
 * page, or on older kernels leave the device with the child's. A shared mapping costs a fork
 * nothing, but would let the child change the parent's bytes. So the parent keeps a second, private
 * mapping of the file, which it never touches and which needs no descriptor, and the child moves
 * that over the first. */
#ifndef MR_BASE_COW_H
#define MR_BASE_COW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zero is one that covers nothing. */
typedef struct mr_cow {
    uintptr_t base;
    size_t size;
    void *private_mapping;
    struct mr_cow *next;
    struct mr_cow **link;
} mr_cow;

/* `base` maps those bytes of the file. If the kernel refuses a further mapping, children share the
 * memory. `cow` must not move until it is removed. */
void mr_cow_add(mr_cow *cow, uintptr_t base, size_t size, int fd, uint64_t offset);

/* Must come before the memory is unmapped. */
void mr_cow_remove(mr_cow *cow);

/* How often the process has forked. Waits for a fork that is under way. */
uint64_t mr_cow_forks(void);

void mr_cow_before_fork(void);
void mr_cow_after_fork(bool in_child);

#endif
