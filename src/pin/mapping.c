#include "pin/mapping.h"

#include "base/bytes.h"
#include "base/memfd.h"
#include "base/status.h"
#include "base/util.h"
#include "pin/budget.h"
#include "pin/prefault.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Another thread may take the aligned place that was found. */
#define PLACE_TRIES 100

static int strict_node(const mr_plan *plan)
{
    return mr_plan_has(plan, MOOR_HOST_STRICT_PLACEMENT) ? plan->node : MR_NO_NODE;
}

/* Private memory faults in sooner, but no child may have it; see base/cow.h. */
static bool shared(const mr_mapping *ram)
{
    return ram->plan->shareable || mr_plan_has(ram->plan, MOOR_HOST_SHARED_FILE) ||
           !mr_plan_has(ram->plan, MOOR_HOST_DONT_FORK);
}

/* Whether the memory is that of a file which nobody else gets. A child's copy of a reserved huge
 * page would need a further one, or the child dies. */
static bool has_own_file(const mr_plan *plan)
{
    return !plan->shareable && !plan->reserved &&
           !mr_plan_has(plan, MOOR_HOST_SHARED_FILE | MOOR_HOST_DONT_FORK);
}

/* What the kernel has yet to find. Another process may be filling a shared file too. */
static size_t absent(const mr_mapping *ram, size_t present)
{
    struct stat file;
    if (ram->fd >= 0 && fstat(ram->fd, &file) == 0)
        present = mr_max(present, (size_t)file.st_blocks * 512);
    return ram->size - mr_min(present, ram->size);
}

static moor_status check_room(const mr_mapping *ram)
{
    const mr_plan *plan = ram->plan;
    if (plan->pins->backend->pins_lazily)
        return MOOR_OK;
    if (plan->reserved)
        return mr_budget_huge(absent(ram, 0), plan->page, strict_node(plan));
    return mr_budget_ram(absent(ram, 0), strict_node(plan), false);
}

static moor_status lengthen(const mr_mapping *ram)
{
    struct stat file;
    /* Unlike ftruncate, this never cuts what another process has just added. */
    if (fstat(ram->fd, &file) == 0 &&
        ((size_t)file.st_size >= ram->size || fallocate(ram->fd, 0, (off_t)ram->size - 1, 1) == 0))
        return MOOR_OK;
    return mr_fail(errno == ENOSPC || errno == ENOMEM ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_INVALID,
                   "the shared file cannot be made %s long (errno %d): it is sealed or read-only, "
                   "or its file system is full (docker run --shm-size)",
                   MR_BYTES(ram->size), errno);
}

static moor_status mapping_refused(const mr_mapping *ram, int error)
{
    if (error != ENOMEM && error != EAGAIN)
        return mr_fail(MOOR_ERR_INVALID, "mapping %s for reading and writing failed with errno %d",
                       MR_BYTES(ram->size), error);
    if (ram->plan->reserved) {
        MR_TRY(check_room(ram));
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "the kernel refused %s of reserved huge pages; raise vm.nr_hugepages",
                       MR_BYTES(ram->size));
    }
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                   "the kernel refused to map %s; see ulimit -v, vm.overcommit_memory and "
                   "vm.max_map_count",
                   MR_BYTES(ram->size));
}

static moor_status map_aligned(mr_mapping *ram, size_t alignment)
{
    size_t span = ram->size + alignment - mr_system_page();
    int flags = shared(ram) ? MAP_SHARED : MAP_PRIVATE;
    if (ram->fd < 0)
        flags |= MAP_ANONYMOUS | (ram->plan->reserved ? MAP_HUGETLB : 0);
    if (ram->plan->pins->backend->pins_lazily && !ram->plan->reserved)
        flags |= MAP_NORESERVE;
    char *room = mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return mapping_refused(ram, errno);
    char *base = (char *)mr_align_up((uintptr_t)room, alignment);
    /* A failed MAP_FIXED may leave a hole that another thread maps at once. So the place is given
     * up first, and asked for again. */
    (void)munmap(room, span);
    char *got = mmap(base, ram->size, PROT_READ | PROT_WRITE, flags, ram->fd, 0);
    if (got == MAP_FAILED)
        return mapping_refused(ram, errno);
    if (((uintptr_t)got & (alignment - 1)) != 0) {
        (void)munmap(got, ram->size);
        return MOOR_ERR_BUSY;
    }
    ram->base = (uintptr_t)got;
    return MOOR_OK;
}

static bool wants_transparent(const mr_mapping *ram)
{
    return ram->plan->options.huge_pages == MOOR_HUGE_TRANSPARENT &&
           ram->size >= MR_TRANSPARENT_PAGE;
}

static moor_status advise(const mr_mapping *ram)
{
    const mr_plan *plan = ram->plan;
    bool strict = mr_plan_has(plan, MOOR_HOST_STRICT_PLACEMENT);
    if (mr_plan_has(plan, MOOR_HOST_DONT_FORK))
        (void)madvise((void *)ram->base, ram->size, MADV_DONTFORK);
    if (!plan->reserved)
        (void)madvise((void *)ram->base, ram->size,
                      wants_transparent(ram) ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    if (plan->node == MR_NO_NODE)
        return MOOR_OK;
    moor_status status = mr_numa_bind(ram->base, ram->size, plan->node, strict);
    return strict ? status : MOOR_OK;
}

static moor_status open_file(mr_mapping *ram)
{
    const mr_plan *plan = ram->plan;
    /* Without a file, as under ulimit -f, children share the memory as they do the driver's own. */
    if (has_own_file(plan))
        (void)mr_memfd_create(ram->size, false, &ram->fd);
    if (!mr_plan_has(plan, MOOR_HOST_SHARED_FILE))
        return plan->shareable ? mr_memfd_create(ram->size, plan->reserved, &ram->fd) : MOOR_OK;
    if (plan->shareable && !mr_memfd_seal(plan->options.fd))
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "a shareable pool's file must be a memfd made with MFD_ALLOW_SEALING, so "
                       "that it cannot shrink under an importer");
    return mr_memfd_copy(plan->options.fd, &ram->fd);
}

static moor_status open_mapping(mr_mapping *ram, size_t alignment)
{
    const mr_plan *plan = ram->plan;
    MR_TRY(open_file(ram));
    /* Mapping a file reserves its huge pages, unless another process's mapping already has. */
    if (ram->fd < 0 || !plan->reserved)
        MR_TRY(check_room(ram));
    alignment =
        mr_max(mr_max(alignment, plan->page), wants_transparent(ram) ? MR_TRANSPARENT_PAGE : 0);
    moor_status status = MOOR_ERR_BUSY;
    for (unsigned tries = 0; status == MOOR_ERR_BUSY; tries++)
        status = tries < PLACE_TRIES ? map_aligned(ram, alignment) : mapping_refused(ram, ENOMEM);
    MR_TRY(status);
    MR_TRY(advise(ram));
    if (ram->fd < 0 || plan->reserved)
        return MOOR_OK;
    /* This makes the last page, so it has to come after the choice of node. */
    if (!has_own_file(plan))
        return lengthen(ram);
    if (!mr_plan_has(plan, MOOR_HOST_INHERITED))
        mr_cow_add(&ram->cow, ram->base, ram->size, ram->fd, 0);
    return MOOR_OK;
}

moor_status mr_mapping_open(mr_mapping *ram, const mr_plan *plan, size_t size, size_t alignment)
{
    *ram = (mr_mapping){.plan = plan, .size = mr_align_up(size, plan->page), .fd = -1};
    moor_status status = open_mapping(ram, alignment);
    if (status != MOOR_OK) {
        mr_mapping_close(ram, true);
        *ram = (mr_mapping){0};
    }
    return status;
}

typedef struct {
    const mr_mapping *ram;
    mr_mapping_watch *watch;
    void *user;
} watcher;

/* Ranks that start together all find room at first, so the room is checked as it shrinks. */
static moor_status look_again(void *user, size_t done)
{
    const watcher *outer = user;
    const mr_mapping *ram = outer->ram;
    if (!ram->plan->reserved)
        MR_TRY(mr_budget_ram(absent(ram, ram->present + done), strict_node(ram->plan), true));
    return outer->watch(outer->user, ram->present + done);
}

static mr_touch touch_for(const mr_mapping *ram)
{
    if (!shared(ram) && !ram->plan->reserved)
        return MR_TOUCH_STORE;
    return wants_transparent(ram) && ram->fd >= 0 ? MR_TOUCH_COLLAPSING : MR_TOUCH_FOR_WRITING;
}

/* A pool may have more mappings than a process may have descriptors. */
static void note_present(mr_mapping *ram, size_t size)
{
    ram->present = size;
    if (size == ram->size && ram->fd >= 0 && has_own_file(ram->plan)) {
        (void)close(ram->fd);
        ram->fd = -1;
    }
}

int mr_mapping_file(const mr_mapping *ram)
{
    return has_own_file(ram->plan) ? -1 : ram->fd;
}

moor_status mr_mapping_fault(mr_mapping *ram, size_t size, mr_mapping_watch *watch, void *user)
{
    const mr_plan *plan = ram->plan;
    watcher outer = {ram, watch, user};
    size_t misplaced = 0;
    size = mr_min(mr_align_up(size, mr_max(plan->page, MR_TRANSPARENT_PAGE)), ram->size);
    if (plan->pins->backend->pins_lazily)
        note_present(ram, ram->size);
    if (size <= ram->present)
        return MOOR_OK;
    mr_prefault job = {.base = ram->base + ram->present,
                       .size = size - ram->present,
                       .page = plan->page,
                       .touch = touch_for(ram),
                       .fd = ram->fd,
                       .file_start = ram->base,
                       .threads = plan->options.threads,
                       .node = plan->node,
                       .watch = look_again,
                       .user = &outer};
    if (ram->present != 0)
        MR_TRY(look_again(&outer, 0));
    MR_TRY(mr_prefault_run(&job, &misplaced));
    if (misplaced != 0 && strict_node(plan) != MR_NO_NODE)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "%s of the memory lie on another NUMA node than %d",
                       MR_BYTES(misplaced), plan->node);
    ram->misplaced += plan->lost ? job.size : misplaced;
    note_present(ram, size);
    return MOOR_OK;
}

void mr_mapping_close(mr_mapping *ram, bool unmap)
{
    mr_cow_remove(&ram->cow);
    if (ram->base != 0 && unmap)
        (void)munmap((void *)ram->base, ram->size);
    if (ram->fd >= 0)
        (void)close(ram->fd);
}
