/* Mapping RAM as a plan wants it, and faulting it in without running the machine dry. */
#ifndef MR_PIN_MAPPING_H
#define MR_PIN_MAPPING_H

#include "base/cow.h"
#include "pin/plan.h"

typedef struct mr_mapping {
    const mr_plan *plan;
    uintptr_t base;
    size_t size;    /* a multiple of the plan's page */
    size_t present; /* from the start */
    size_t misplaced;
    int fd; /* or -1; that of a file which nobody else gets is closed once all is present */
    mr_cow cow;
} mr_mapping;

/* Checks that there is room, and maps. No page is present yet. A failure leaves `ram` all zero. */
moor_status mr_mapping_open(mr_mapping *ram, const mr_plan *plan, size_t size, size_t alignment);

/* The descriptor of a shareable plan's file, or our own copy of a shared file's; or -1. */
int mr_mapping_file(const mr_mapping *ram);

/* Told now and then how many bytes are present. Its failure stops the work. */
typedef moor_status mr_mapping_watch(void *user, size_t present);

/* Makes at least the first `size` bytes present. */
moor_status mr_mapping_fault(mr_mapping *ram, size_t size, mr_mapping_watch *watch, void *user);

/* Without `unmap`, the addresses are left as they are for good. */
void mr_mapping_close(mr_mapping *ram, bool unmap);

#endif
