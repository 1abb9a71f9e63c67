/* Hands the runtime the descriptors of other processes' pages, and releases pages.
 *
 * HIP 7.14 keeps only the number of such a descriptor, and reads it whenever access is set. So it
 * gets a duplicate, which lasts as long as the page has a handle or a mapping. */
#include "backend/hip/runtime.h"
#include "base/meta.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct import {
    mr_span span; /* its handle, as a range of one */
    int fd;
    size_t refs; /* the handle is released after the last */
} import;

typedef struct import_mapping {
    mr_span span; /* its first byte */
    import *of;
} import_mapping;

static moor_status call_import(mr_hip *hip, int device, void *descriptor, mr_page_handle *page)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(&hip->backend, device);
    mr_hip_page imported = NULL;
    if (MR_HIP_CALL(&scope, hipMemImportFromShareableHandle, &imported, descriptor,
                    MR_HIP_HANDLE_FD))
        *page = (uintptr_t)imported;
    return mr_hip_leave(&scope);
}

/* Up to 7.0 the runtime takes the descriptor's address, and crashes on its value. Later it takes
 * the argument's low 32 bits for the value, and so do some builds that say 7.0. This address is
 * both. */
static moor_status import_either_way(mr_hip *hip, int device, int fd, mr_page_handle *page)
{
    size_t period = (size_t)1 << 32;
    size_t size = period + (size_t)fd + sizeof fd;
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "an import on HIP 7.0 needs 4 GiB of addresses");
    void *both = (void *)(mr_align_up((uintptr_t)area, period) + (size_t)fd);
    memcpy(both, &fd, sizeof fd);
    moor_status status = call_import(hip, device, both, page);
    (void)munmap(area, size);
    return status;
}

static moor_status import_duplicate(mr_hip *hip, int device, int fd, mr_page_handle *page)
{
    import *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    moor_status status = duplicate >= 0
                             ? call_import(hip, device, (void *)(intptr_t)duplicate, page)
                             : mr_fail(MOOR_ERR_OUT_OF_MEMORY, MR_HIP_NO_DESCRIPTOR);
    if (status != MOOR_OK) {
        if (duplicate >= 0)
            (void)close(duplicate);
        mr_meta_free(made);
        return status;
    }
    *made = (import){{.start = *page, .end = *page + 1}, duplicate, 1};
    (void)pthread_mutex_lock(&hip->lists);
    mr_span_insert(&hip->imports, &made->span);
    (void)pthread_mutex_unlock(&hip->lists);
    return MOOR_OK;
}

moor_status mr_hip_import(mr_hip *hip, int device, int fd, mr_page_handle *page)
{
    if (!mr_hip_since(hip, 7, 0))
        return call_import(hip, device, &fd, page);
    if (!mr_hip_since(hip, 7, 1))
        return import_either_way(hip, device, fd, page);
    return mr_hip_holds_descriptors(hip) ? import_duplicate(hip, device, fd, page)
                                         : call_import(hip, device, (void *)(intptr_t)fd, page);
}

moor_status mr_hip_note_mapping(mr_hip *hip, uintptr_t address, mr_page_handle page)
{
    (void)pthread_mutex_lock(&hip->lists);
    import *of = (import *)mr_span_at(hip->imports, page);
    import_mapping *made = of != NULL ? mr_meta_alloc(sizeof *made) : NULL;
    if (made != NULL) {
        *made = (import_mapping){{.start = address, .end = address + 1}, of};
        mr_span_insert(&hip->import_mappings, &made->span);
        of->refs++;
    }
    (void)pthread_mutex_unlock(&hip->lists);
    return of == NULL || made != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

mr_page_handle mr_hip_note_unmapping(mr_hip *hip, uintptr_t address)
{
    mr_page_handle page = 0;
    (void)pthread_mutex_lock(&hip->lists);
    import_mapping *old = (import_mapping *)mr_span_at(hip->import_mappings, address);
    if (old != NULL) {
        page = old->of->span.start;
        mr_span_remove(&hip->import_mappings, &old->span);
    }
    (void)pthread_mutex_unlock(&hip->lists);
    mr_meta_free(old);
    return page;
}

static moor_status call_release(mr_backend *backend, int device, mr_page_handle page)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(backend, device);
    MR_HIP_DO(&scope, hipMemRelease, (mr_hip_page)(uintptr_t)page);
    return mr_hip_leave_teardown(&scope);
}

/* Some builds close the duplicate with the page, and another thread may get its number at once,
 * even for the same page. So the number first comes to name a file that nobody else has. */
static moor_status release_with_duplicate(mr_backend *backend, int device, mr_page_handle page,
                                          int fd)
{
    struct stat before;
    struct stat after;
    int unique = memfd_create("moorage-import", MFD_CLOEXEC);
    if (unique >= 0)
        (void)dup3(unique, fd, O_CLOEXEC);
    bool known = fstat(fd, &before) == 0;
    moor_status status = call_release(backend, device, page);
    if (known && fstat(fd, &after) == 0 && after.st_dev == before.st_dev &&
        after.st_ino == before.st_ino)
        (void)close(fd);
    if (unique >= 0)
        (void)close(unique);
    return status;
}

moor_status mr_hip_page_release(mr_backend *backend, int device, mr_page_handle page)
{
    mr_hip *hip = (mr_hip *)backend;
    (void)pthread_mutex_lock(&hip->lists);
    import *found = (import *)mr_span_at(hip->imports, page);
    bool last = found != NULL && --found->refs == 0;
    if (last)
        mr_span_remove(&hip->imports, &found->span);
    (void)pthread_mutex_unlock(&hip->lists);
    if (!last)
        return found == NULL ? call_release(backend, device, page) : MOOR_OK;
    int fd = found->fd;
    mr_meta_free(found);
    return release_with_duplicate(backend, device, page, fd);
}
