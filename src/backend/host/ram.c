#include "backend/host/ram.h"

#include "base/bytes.h"
#include "base/cow.h"
#include "base/memfd.h"
#include "base/meta.h"
#include "base/status.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* A GPU's, so that pools behave here as they do there. */
#define GRANULARITY (2 * MR_MIB)
#define PLACEHOLDER (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* Imported pages are numbered from here, far above any offset. */
#define FIRST_IMPORT ((uint64_t)1 << 63)

/* Its handle is the start of its span plus 1. That is its offset, unless it is imported. */
typedef struct page {
    mr_span span;
    size_t size;
    mr_page_file file; /* an imported page owns its descriptor, until it is released */
    size_t mappings;
    bool released;
} page;

typedef struct mapping {
    mr_span span;
    page *page;
    mr_cow cow;
} mapping;

static moor_status os_failure(const char *call, size_t size)
{
    char text[64];
    int error = errno;
    bool exhausted = error == ENOMEM || error == ENOSPC || error == EFBIG || error == EMFILE;
    return mr_fail(exhausted ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_DRIVER,
                   "host: %s of %s failed: %s (errno %d)", call, MR_BYTES(size),
                   strerror_r(error, text, sizeof text), error);
}

static mr_span *take_first(mr_span **tree)
{
    mr_span *span = mr_span_first(*tree, 0, UINT64_MAX);
    if (span != NULL)
        mr_span_remove(tree, span);
    return span;
}

/* ---- Capacity ---- */

/* SIZE_MAX if the file is absent or holds no number, as when it says "max". */
static size_t read_limit(const char *path)
{
    char text[32] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return SIZE_MAX;
    size_t limit = read(file, text, sizeof text - 1) > 0 ? strtoull(text, NULL, 10) : 0;
    (void)close(file);
    return limit != 0 ? limit : SIZE_MAX;
}

/* The kernel grants more than it has and kills whoever touches it, so the refusal must be ours. */
static size_t machine_capacity(void)
{
    size_t physical = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t container = mr_min(read_limit("/sys/fs/cgroup/memory.max"),
                              read_limit("/sys/fs/cgroup/memory/memory.limit_in_bytes"));
    return mr_min(physical, container);
}

/* Children share the witness. So once the parent has locked the file's pages through it and closed
 * it, the lock lasts until the last of them has gone. This comes before any page is made or freed.
 */
static void lock_for_children(mr_ram *ram)
{
    uint64_t forks = mr_cow_forks();
    if (forks == ram->forks || ram->file < 0)
        return;
    int fresh = mr_memfd_reopen(ram->file, O_RDONLY);
    /* Without a successor the old one stays for the next fork, and so does its lock. */
    if (ram->witness >= 0 && ram->file_end != 0)
        (void)mr_memfd_lock_opening(ram->witness, 0, ram->file_end);
    if (fresh < 0)
        return;
    if (ram->witness >= 0)
        (void)close(ram->witness);
    ram->witness = fresh;
    ram->forks = forks;
}

/* RAM that another process still maps, or the kernel does not take back, stays counted. */
static bool give_back(mr_ram *ram, const page *old)
{
    uint64_t offset = old->file.offset;
    if (mr_memfd_locked(ram->file, offset, old->size) ||
        fallocate(ram->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)old->size) != 0)
        return false;
    ram->used -= old->size;
    return true;
}

/* A child locks all below some offset, so the first page that must stay ends the search. */
static void catch_up(mr_ram *ram)
{
    if (getpid() != ram->owner)
        return;
    lock_for_children(ram);
    for (mr_span *last;
         (last = mr_span_first(ram->kept, 0, UINT64_MAX)) != NULL && give_back(ram, (page *)last);)
        mr_meta_free(take_first(&ram->kept));
}

static moor_status has_room(mr_ram *ram, size_t size)
{
    catch_up(ram);
    size_t left = ram->props.capacity - ram->used;
    if (size > left)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "host: %s asked for, with %s left of %s of RAM",
                       MR_BYTES(size), MR_BYTES(left), MR_BYTES(ram->props.capacity));
    return MOOR_OK;
}

static moor_status unlock(mr_ram *ram, moor_status status)
{
    (void)pthread_mutex_unlock(&ram->lock);
    return status;
}

void mr_ram_init(mr_ram *ram)
{
    int file = -1;
    uint64_t forks = mr_cow_forks();
    (void)mr_memfd_create(0, false, &file);
    *ram = (mr_ram){
        .props = {.capacity = machine_capacity(), .granularity = file >= 0 ? GRANULARITY : 0},
        .file = file,
        .owner = getpid(),
        .witness = file >= 0 ? mr_memfd_reopen(file, O_RDONLY) : -1,
        .forks = forks,
    };
    (void)pthread_mutex_init(&ram->lock, NULL);
}

void mr_ram_destroy(mr_ram *ram)
{
    for (mr_span *span; (span = take_first(&ram->mappings)) != NULL; mr_meta_free(span))
        mr_cow_remove(&((mapping *)span)->cow);
    while (ram->pages != NULL)
        mr_meta_free(take_first(&ram->pages));
    while (ram->kept != NULL)
        mr_meta_free(take_first(&ram->kept));
    if (ram->witness >= 0)
        (void)close(ram->witness);
    if (ram->file >= 0)
        (void)close(ram->file);
    (void)pthread_mutex_destroy(&ram->lock);
}

/* ---- Allocations and reservations ---- */

static moor_status alloc_locked(mr_ram *ram, size_t size, uintptr_t *address)
{
    MR_TRY(has_room(ram, size));
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return os_failure("mmap", size);
    ram->used += size;
    *address = (uintptr_t)memory;
    return MOOR_OK;
}

moor_status mr_ram_alloc(mr_ram *ram, size_t size, uintptr_t *address)
{
    (void)pthread_mutex_lock(&ram->lock);
    return unlock(ram, alloc_locked(ram, size, address));
}

moor_status mr_ram_free(mr_ram *ram, uintptr_t address, size_t size)
{
    if (munmap((void *)address, size) != 0)
        return os_failure("munmap", size);
    (void)pthread_mutex_lock(&ram->lock);
    ram->used -= size;
    return unlock(ram, MOOR_OK);
}

moor_status mr_ram_reserve(size_t size, uintptr_t *address)
{
    size_t padded = size <= SIZE_MAX - GRANULARITY ? size + GRANULARITY : size;
    char *memory = mmap(NULL, padded, PROT_NONE, PLACEHOLDER, -1, 0);
    if (memory == MAP_FAILED)
        return os_failure("reservation", size);
    size_t lead = mr_align_up((uintptr_t)memory, GRANULARITY) - (uintptr_t)memory;
    if (lead != 0)
        (void)munmap(memory, lead);
    (void)munmap(memory + lead + size, GRANULARITY - lead);
    *address = (uintptr_t)(memory + lead);
    return MOOR_OK;
}

moor_status mr_ram_unreserve(uintptr_t address, size_t size)
{
    return munmap((void *)address, size) == 0 ? MOOR_OK : os_failure("munmap", size);
}

/* ---- Pages ---- */

static moor_status extend_file(mr_ram *ram, size_t size)
{
    /* Passing the limit raises SIGXFSZ, which would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && ram->file_end + size > limit.rlim_cur)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "host: a page of %s would pass the file size limit (ulimit -f) of %s",
                       MR_BYTES(size), MR_BYTES(limit.rlim_cur));
    if (ftruncate(ram->file, (off_t)(ram->file_end + size)) != 0)
        return os_failure("ftruncate", size);
    ram->file_end += size;
    return MOOR_OK;
}

static moor_status create_locked(mr_ram *ram, size_t size, mr_page_handle *handle)
{
    MR_TRY(has_room(ram, size));
    MR_TRY(extend_file(ram, size));
    page *fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    fresh->span.start = ram->file_end - size;
    fresh->span.end = ram->file_end;
    fresh->size = size;
    fresh->file = (mr_page_file){ram->file, fresh->span.start};
    mr_span_insert(&ram->pages, &fresh->span);
    ram->used += size;
    *handle = fresh->span.start + 1;
    return MOOR_OK;
}

moor_status mr_ram_page_create(mr_ram *ram, size_t size, mr_page_handle *handle)
{
    if (size == 0 || size % GRANULARITY != 0)
        return mr_fail(MOOR_ERR_DRIVER, "host: a page of %zu bytes is not in whole granules", size);
    (void)pthread_mutex_lock(&ram->lock);
    return unlock(ram, create_locked(ram, size, handle));
}

static moor_status find_page(const mr_ram *ram, mr_page_handle handle, page **found)
{
    *found = (page *)mr_span_at(ram->pages, handle - 1);
    if (*found == NULL || (*found)->released)
        return mr_fail(MOOR_ERR_DRIVER, "host: %#" PRIx64 " is no live page", handle);
    return MOOR_OK;
}

static bool is_imported(const page *some)
{
    return some->span.start >= FIRST_IMPORT;
}

static void drop_if_unused(mr_ram *ram, page *old)
{
    if (!old->released || old->mappings > 0)
        return;
    mr_span_remove(&ram->pages, &old->span);
    catch_up(ram);
    if (is_imported(old) || getpid() != ram->owner || give_back(ram, old)) {
        mr_meta_free(old);
        return;
    }
    old->span =
        (mr_span){.start = FIRST_IMPORT - old->span.end, .end = FIRST_IMPORT - old->span.start};
    mr_span_insert(&ram->kept, &old->span);
}

moor_status mr_ram_page_release(mr_ram *ram, mr_page_handle handle)
{
    page *found;
    (void)pthread_mutex_lock(&ram->lock);
    moor_status status = find_page(ram, handle, &found);
    if (status == MOOR_OK) {
        found->released = true;
        if (is_imported(found))
            (void)close(found->file.fd);
        drop_if_unused(ram, found);
    }
    return unlock(ram, status);
}

static moor_status duplicate(mr_page_file file, mr_page_file *copy)
{
    MR_TRY(mr_memfd_copy(file.fd, &copy->fd));
    copy->offset = file.offset;
    return MOOR_OK;
}

moor_status mr_ram_page_export(mr_ram *ram, mr_page_handle handle, mr_page_file *file)
{
    page *found;
    (void)pthread_mutex_lock(&ram->lock);
    moor_status status = find_page(ram, handle, &found);
    if (status != MOOR_OK)
        return unlock(ram, status);
    *file = found->file;
    file->fd = mr_memfd_lock(file->fd, O_RDWR, file->offset, found->size);
    return unlock(ram,
                  file->fd >= 0 ? MOOR_OK : os_failure("locking an exported page", found->size));
}

moor_status mr_ram_page_import(mr_ram *ram, mr_page_file file, size_t size, mr_page_handle *handle)
{
    if (mr_memfd_page_if_holding(file.fd, file.offset, size) == 0)
        return mr_fail(MOOR_ERR_DRIVER, "host: descriptor %d holds no such page, or could shrink",
                       file.fd);
    page *fresh = mr_meta_alloc(sizeof *fresh);
    moor_status status = fresh != NULL ? duplicate(file, &fresh->file) : MOOR_ERR_OUT_OF_MEMORY;
    if (status != MOOR_OK) {
        mr_meta_free(fresh);
        return status;
    }
    (void)pthread_mutex_lock(&ram->lock);
    fresh->size = size;
    fresh->span.start = FIRST_IMPORT + ram->imports++;
    fresh->span.end = fresh->span.start + 1;
    mr_span_insert(&ram->pages, &fresh->span);
    *handle = fresh->span.start + 1;
    return unlock(ram, MOOR_OK);
}

/* ---- Mappings ---- */

static moor_status map_locked(mr_ram *ram, uintptr_t address, size_t size, mr_page_handle handle)
{
    page *found;
    MR_TRY(find_page(ram, handle, &found));
    if (size != found->size || mr_span_first(ram->mappings, address, address + size) != NULL)
        return mr_fail(MOOR_ERR_DRIVER,
                       "host: map at %#" PRIxPTR " of part of a page, or over a mapping", address);
    mapping *fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, found->file.fd,
             (off_t)found->file.offset) == MAP_FAILED) {
        moor_status status = os_failure("mmap", size);
        mr_meta_free(fresh);
        return status;
    }
    *fresh = (mapping){.span = {.start = address, .end = address + size}, .page = found};
    mr_cow_add(&fresh->cow, address, size, found->file.fd, found->file.offset);
    mr_span_insert(&ram->mappings, &fresh->span);
    found->mappings++;
    return MOOR_OK;
}

moor_status mr_ram_map(mr_ram *ram, uintptr_t address, size_t size, mr_page_handle handle)
{
    (void)pthread_mutex_lock(&ram->lock);
    return unlock(ram, map_locked(ram, address, size, handle));
}

static moor_status unmap_locked(mr_ram *ram, uintptr_t address, size_t size)
{
    mapping *old = (mapping *)mr_span_exact(ram->mappings, address, size);
    if (old == NULL)
        return mr_fail(MOOR_ERR_DRIVER, "host: unmap at %#" PRIxPTR " is not of one whole mapping",
                       address);
    mr_cow_remove(&old->cow);
    /* Mapping over it, where munmap would leave a gap for another thread's mmap to land in. */
    if (mmap((void *)address, size, PROT_NONE, PLACEHOLDER | MAP_FIXED, -1, 0) == MAP_FAILED)
        return os_failure("mmap", size);
    mr_span_remove(&ram->mappings, &old->span);
    old->page->mappings--;
    drop_if_unused(ram, old->page);
    mr_meta_free(old);
    return MOOR_OK;
}

moor_status mr_ram_unmap(mr_ram *ram, uintptr_t address, size_t size)
{
    (void)pthread_mutex_lock(&ram->lock);
    return unlock(ram, unmap_locked(ram, address, size));
}

moor_status mr_ram_set_access(uintptr_t address, size_t size)
{
    if (mprotect((void *)address, size, PROT_READ | PROT_WRITE) != 0)
        return os_failure("mprotect", size);
    return MOOR_OK;
}
