/* The host backend's memory.
 *
 * Every page is a range of one sparse in-memory file, so that it can be mapped at several addresses
 * and thousands of pages take one descriptor. Offsets are never used twice: a page that goes leaves
 * a hole. An importer gets the whole file. A page stays while an importer or a child of fork has a
 * lock on it. */
#ifndef MR_BACKEND_HOST_RAM_H
#define MR_BACKEND_HOST_RAM_H

#include "backend/backend.h"
#include "backend/span.h"

#include <pthread.h>
#include <sys/types.h>

typedef struct mr_ram {
    mr_device_props props;
    int file;    /* -1 where the kernel offers none: then nothing can be mapped */
    pid_t owner; /* a forked child shares the file, and must not punch holes in it */

    /* Guards the fields below and the file's length. No other lock is taken under it. */
    pthread_mutex_t lock;
    size_t used; /* by pages and allocations */
    uint64_t file_end;
    uint64_t imports;  /* ever made */
    mr_span *pages;    /* by offset */
    mr_span *mappings; /* by address */
    mr_span *kept;     /* pages that only other processes still map, last offset first */
    int witness;       /* an opening of the file that children of fork inherit, or -1 */
    uint64_t forks;    /* of the process, when that was opened */
} mr_ram;

void mr_ram_init(mr_ram *ram);
void mr_ram_destroy(mr_ram *ram);

/* These behave as the backend's operations of the same names. */
moor_status mr_ram_alloc(mr_ram *ram, size_t size, uintptr_t *address);
moor_status mr_ram_free(mr_ram *ram, uintptr_t address, size_t size);
moor_status mr_ram_reserve(size_t size, uintptr_t *address);
moor_status mr_ram_unreserve(uintptr_t address, size_t size);
moor_status mr_ram_page_create(mr_ram *ram, size_t size, mr_page_handle *handle);
moor_status mr_ram_page_release(mr_ram *ram, mr_page_handle handle);
moor_status mr_ram_page_export(mr_ram *ram, mr_page_handle handle, mr_page_file *file);
moor_status mr_ram_page_import(mr_ram *ram, mr_page_file file, size_t size, mr_page_handle *handle);
moor_status mr_ram_map(mr_ram *ram, uintptr_t address, size_t size, mr_page_handle handle);
moor_status mr_ram_unmap(mr_ram *ram, uintptr_t address, size_t size);
moor_status mr_ram_set_access(uintptr_t address, size_t size);

#endif
