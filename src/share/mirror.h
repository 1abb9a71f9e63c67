/* Mirrors: addresses here that stand for a part of an exporter's space. Blocks lie in one as they
 * do there, so a page that several imports touch is fetched and mapped once.
 *
 * An address is enough to tell a page: each import that holds the page also holds a lock on a block
 * in it, so the exporter can neither move nor release it. */
#ifndef MR_SHARE_MIRROR_H
#define MR_SHARE_MIRROR_H

#include "heap/allocator.h"
#include "share/wire.h"

/* One context's. All zero is none. */
typedef struct mr_mirrors {
    /* Guards these and all their pages. Held across the driver's mapping calls, but not across a
     * wait or a question to an exporter. */
    mr_mutex lock;
    struct mr_mirror *list;
    /* See first_export_is_slow in backend.h. The descriptor is that of a page that is mapped, so it
     * keeps no further memory. */
    struct mr_mirror_page *kept;
    int kept_fd;
    mr_mutex keeping; /* also held to change those two, and across a fork; innermost */
} mr_mirrors;

/* A child closes the kept descriptor, or its page would stay for as long as the child lives. */
void mr_mirrors_before_fork(mr_mirrors *mirrors);
void mr_mirrors_after_fork(mr_mirrors *mirrors, bool in_child);

/* The pages that one import holds: all of [start, start + size). */
typedef struct mr_mirror_run {
    struct mr_mirror *mirror;
    uintptr_t start;
    size_t size;
} mr_mirror_run;

/* Starts an empty run where the layout's span belongs. */
moor_status mr_mirror_enter(mr_mirrors *mirrors, mr_device *device, const mr_wire_layout *layout,
                            mr_mirror_run *run);

/* Lengthens the run by the next page, if that is mapped already and has at most `most` bytes. */
bool mr_mirror_share(mr_mirror_run *run, size_t most);

/* Whether the byte at `offset` from the run's start is mapped just now. */
bool mr_mirror_has(const mr_mirror_run *run, size_t offset);

/* Lengthens the run by this page. The descriptor stays the caller's. */
moor_status mr_mirror_map(mr_mirror_run *run, mr_page_file file, size_t size);

/* Counts a grant of the run to `devices`, or the end of one. A page keeps the access that another
 * run needs, and that of the device `owner`, on which it lies. A failure changes nothing. */
moor_status mr_mirror_change_access(const mr_mirror_run *run, int owner, uint64_t devices,
                                    bool allow);

/* For when no work uses the run, which was granted to `peers`. Goes on past a failure. */
moor_status mr_mirror_leave(const mr_mirror_run *run, uint64_t peers);

#endif
