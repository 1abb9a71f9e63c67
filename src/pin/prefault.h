/* Faulting pages in on several threads. A driver would do it on one, which is most of its time. */
#ifndef MR_PIN_PREFAULT_H
#define MR_PIN_PREFAULT_H

#include "pin/numa.h"

typedef enum mr_touch {
    /* A store to each page, for fresh private memory. The fastest, since such faults share no lock.
     */
    MR_TOUCH_STORE,
    /* The rest keep the contents, and a page that cannot be had is an error rather than a signal.
     * Before Linux 5.14 they do nothing, and the pages come when they are pinned. */
    MR_TOUCH_FOR_WRITING,
    MR_TOUCH_FOR_READING,
    /* For writing, and gathers a shared file's pages into huge ones, which the kernel does on
     * request even where it would not by itself. */
    MR_TOUCH_COLLAPSING,
} mr_touch;

#define MR_TRANSPARENT_PAGE ((size_t)2 << 20)

typedef struct mr_prefault {
    uintptr_t base; /* this and the size are multiples of `page` */
    size_t size;
    size_t page;
    mr_touch touch;
    int fd; /* for MR_TOUCH_COLLAPSING: the file, and the address of its first byte */
    uintptr_t file_start;
    size_t threads; /* at most, beside the CPU allowance; 0: no further bound */
    int node;       /* on which the pages should lie, or MR_NO_NODE */
    /* Runs now and then on the calling thread. Its failure stops the work and is returned. */
    moor_status (*watch)(void *user, size_t done);
    void *user;
} mr_prefault;

/* Sets `misplaced` to the bytes, by samples, that are not known to lie on the node. */
moor_status mr_prefault_run(const mr_prefault *job, size_t *misplaced);

/* On this thread alone, and in one call of the kernel. Contents stay. Returns an errno. */
int mr_prefault_for_writing(uintptr_t start, size_t size);

#endif
