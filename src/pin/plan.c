#include "pin/plan.h"

#include "base/args.h"
#include "pin/budget.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#define ALL_FLAGS                                                                                  \
    (MOOR_HOST_STRICT_PLACEMENT | MOOR_HOST_PREFER_PINNED | MOOR_HOST_BACKGROUND |                 \
     MOOR_HOST_SHARED_FILE | MOOR_HOST_INHERITED | MOOR_HOST_DONT_FORK)

static moor_status choose_pages(mr_plan *plan, moor_huge_pages fallback)
{
    moor_host_options *options = &plan->options;
    struct statfs system;
    plan->page = mr_system_page();
    if (!mr_plan_has(plan, MOOR_HOST_SHARED_FILE)) {
        if (options->huge_pages == MOOR_HUGE_DEFAULT)
            options->huge_pages = fallback != MOOR_HUGE_DEFAULT ? fallback : MOOR_HUGE_TRANSPARENT;
        plan->reserved = options->huge_pages == MOOR_HUGE_RESERVED;
        if (plan->reserved)
            plan->page = mr_huge_page_size();
        return MOOR_OK;
    }
    if (fstatfs(options->fd, &system) != 0 ||
        (system.f_type != TMPFS_MAGIC && (uint32_t)system.f_type != HUGETLBFS_MAGIC))
        return mr_fail(MOOR_ERR_INVALID,
                       "descriptor %d is no memfd, nor a file on tmpfs or hugetlbfs", options->fd);
    plan->reserved = system.f_type != TMPFS_MAGIC;
    if (plan->reserved)
        plan->page = (size_t)system.f_bsize;
    if (options->huge_pages == MOOR_HUGE_DEFAULT)
        options->huge_pages = plan->reserved               ? MOOR_HUGE_RESERVED
                              : fallback == MOOR_HUGE_NONE ? MOOR_HUGE_NONE
                                                           : MOOR_HUGE_TRANSPARENT;
    if (plan->reserved != (options->huge_pages == MOOR_HUGE_RESERVED))
        return mr_fail(MOOR_ERR_INVALID,
                       "a shared file has reserved huge pages exactly if it is on hugetlbfs, as a "
                       "memfd made with MFD_HUGETLB is");
    return MOOR_OK;
}

static moor_status choose_node(mr_plan *plan, int device)
{
    const moor_host_options *options = &plan->options;
    mr_backend *backend = plan->pins->backend;
    bool strict = mr_plan_has(plan, MOOR_HOST_STRICT_PLACEMENT);
    bool asked = strict || options->placement != MOOR_PLACE_DEFAULT;
    plan->node = MR_NO_NODE;
    if (options->placement == MOOR_PLACE_NEAR_DEVICE) {
        device = options->place;
        if (device < 0 || device >= backend->device_count)
            return mr_fail(MOOR_ERR_BAD_DEVICE, "there is no device %d to be near", device);
    }
    if (options->placement == MOOR_PLACE_ON_NODE) {
        if (!mr_numa_exists(options->place))
            return mr_fail(MOOR_ERR_INVALID, "there is no NUMA node %d", options->place);
        plan->node = options->place;
    } else if (options->placement == MOOR_PLACE_ANYWHERE || device == MOOR_NO_DEVICE ||
               (!asked && mr_numa_has_policy())) {
        return MOOR_OK;
    } else {
        plan->node = backend->ops->device_node(backend, device);
    }
    /* Nothing needs binding then, and containers often forbid it. */
    if (plan->node <= 0 && mr_numa_single()) {
        plan->node = MR_NO_NODE;
        return MOOR_OK;
    }
    if (mr_numa_exists(plan->node))
        return MOOR_OK;
    plan->node = MR_NO_NODE;
    plan->lost = asked;
    if (strict)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "the system does not say which NUMA node is nearest to device %d; name one "
                       "with MOOR_PLACE_ON_NODE",
                       device);
    return MOOR_OK;
}

/* Ignoring these would give ranks that share nothing, or memory on another node, with no sign. */
static moor_status check_unheeded(const mr_plan *plan)
{
    const moor_host_options *options = &plan->options;
    if (options->fd > 0 && !mr_plan_has(plan, MOOR_HOST_SHARED_FILE))
        return mr_fail(MOOR_ERR_INVALID, "fd is set without MOOR_HOST_SHARED_FILE");
    if (mr_plan_has(plan, MOOR_HOST_INHERITED) && mr_plan_has(plan, MOOR_HOST_DONT_FORK))
        return mr_fail(MOOR_ERR_INVALID, "MOOR_HOST_INHERITED excludes MOOR_HOST_DONT_FORK");
    if (options->place > 0 && options->placement != MOOR_PLACE_ON_NODE &&
        options->placement != MOOR_PLACE_NEAR_DEVICE)
        return mr_fail(MOOR_ERR_INVALID,
                       "place is set without MOOR_PLACE_ON_NODE or MOOR_PLACE_NEAR_DEVICE");
    return MOOR_OK;
}

moor_status mr_plan_init(mr_plan *plan, mr_pins *pins, const moor_host_options *options, int device,
                         moor_huge_pages huge_pages)
{
    mr_cuts checked;
    moor_host_options *own = &plan->options;
    *plan = (mr_plan){.pins = pins};
    MR_TRY(mr_struct_read(own, sizeof *own, options));
    if ((own->flags & ~(uint64_t)ALL_FLAGS) != 0 || (unsigned)own->huge_pages > MOOR_HUGE_NONE ||
        (unsigned)own->placement > MOOR_PLACE_ANYWHERE)
        return mr_fail(MOOR_ERR_INVALID, "unknown flags, huge pages or placement in host options");
    MR_TRY(check_unheeded(plan));
    MR_TRY(mr_cuts_init(&checked, pins->backend, 0, own->piece_size, own->object_size));
    MR_TRY(choose_pages(plan, huge_pages));
    return choose_node(plan, device);
}
