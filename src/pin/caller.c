#include "pin/caller.h"

#include "base/maps.h"
#include "base/status.h"
#include "base/util.h"
#include "pin/budget.h"
#include "pin/prefault.h"

#include <errno.h>
#include <sys/mman.h>

/* Below this, reading the process's mappings costs more than it can save. */
#define WORTH_PREPARING (32 * MR_MIB)

/* MADV_COLD, which older C libraries lack. */
#define ADVICE_COLD 20

/* Adjacent mappings that are alike. */
typedef mr_maps_line run;

/* The mappings from `address` towards `end` that are alike. MOOR_ERR_UNSUPPORTED without /proc. */
static moor_status mappings_at(uintptr_t address, uintptr_t end, run *found)
{
    FILE *maps = mr_maps_open();
    if (maps == NULL)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "/proc/self/maps cannot be read (errno %d)", errno);
    *found = (run){0};
    for (run next; found->end < end && mr_maps_next(maps, &next);) {
        if (next.start <= address && address < next.end)
            *found = next;
        else if (next.start == found->end && next.protection == found->protection &&
                 next.shared == found->shared && next.file == found->file)
            found->end = next.end;
        else if (next.start > address)
            break;
    }
    (void)fclose(maps);
    if (!(found->protection & PROT_READ))
        return mr_fail(MOOR_ERR_INVALID, "no readable host memory is mapped at %p",
                       (void *)address);
    return MOOR_OK;
}

bool mr_private_memory_around(uintptr_t start, uintptr_t end, uintptr_t *from, uintptr_t *to)
{
    run found;
    if (mappings_at(start, end, &found) != MOOR_OK)
        return false;
    *from = found.start;
    *to = found.end;
    return found.end >= end && !found.shared && !found.file;
}

/* The same, cut to the pages of the range. */
static moor_status run_at(uintptr_t address, uintptr_t end, run *found)
{
    MR_TRY(mappings_at(address, end, found));
    found->start = mr_align_down(address, mr_system_page());
    found->end = mr_min(found->end, mr_align_up(end, mr_system_page()));
    return MOOR_OK;
}

/* The RAM that pinning will take. */
static size_t absent_bytes(const run *pages)
{
    /* An emulator answers for its host's pages, which may be smaller than ours. */
    const size_t step = 16 * MR_MIB;
    unsigned char present[16 * MR_MIB / (4 * MR_KIB)];
    size_t page = mr_system_page();
    size_t absent = 0;
    for (uintptr_t at = pages->start; at < pages->end; at += step) {
        size_t size = mr_min(pages->end - at, step);
        if (mincore((void *)at, size, present) != 0)
            break;
        for (size_t i = 0; i < size / page; i++)
            absent += (present[i] & 1) ? 0 : page;
    }
    return absent;
}

static moor_status prefault(const run *pages)
{
    size_t size = pages->end - pages->start;
    size_t misplaced;
    if (size < WORTH_PREPARING)
        return MOOR_OK;
    /* Of a private file, mincore reports the page cache, and not the copies that are made. */
    size_t needed = pages->file && !pages->shared ? size : absent_bytes(pages);
    if (needed == 0)
        return MOOR_OK;
    /* Reserved huge pages come out of no ordinary RAM. Only they refuse this harmless advice. */
    if (!pages->file || madvise((void *)pages->start, mr_system_page(), ADVICE_COLD) == 0)
        MR_TRY(mr_budget_ram(needed, MR_NO_NODE, false));
    mr_prefault job = {.base = pages->start,
                       .size = size,
                       .page = mr_system_page(),
                       /* Writing would make a file's pages dirty. */
                       .touch = pages->shared ? MR_TOUCH_FOR_READING : MR_TOUCH_FOR_WRITING,
                       .node = MR_NO_NODE};
    return mr_prefault_run(&job, &misplaced);
}

/* A read-only pin of private pages can stay on a page that the process then stops using, and CUDA
 * may never return from it. So they are pinned for writing, which makes them the process's own. */
static moor_status take_for_reading(mr_pins *pins, mr_claim *claim, const run *pages)
{
    void *start = (void *)pages->start;
    size_t size = pages->end - pages->start;
    bool lift = !pages->shared && !(pages->protection & PROT_WRITE);
    claim->tell_driver = pages->shared;
    claim->read_only = pages->shared || lift;
    if (lift && mprotect(start, size, pages->protection | PROT_WRITE) != 0)
        return mr_fail(
            errno == ENOMEM ? MOOR_ERR_OUT_OF_MEMORY : MOOR_ERR_UNSUPPORTED,
            "the private mapping at %p cannot be made writable while it is pinned (errno "
            "%d); map it with MAP_SHARED",
            start, errno);
    moor_status status = prefault(pages);
    if (status == MOOR_OK)
        status = mr_pins_take(pins, claim, mr_min(pages->end, claim->base + claim->size));
    if (lift)
        (void)mprotect(start, size, pages->protection);
    return status;
}

/* Sets `on_file` if any of it is a shared file, which a driver may refuse to pin for writing. */
static moor_status check_writable(const mr_claim *claim, bool fault, bool *on_file)
{
    run pages;
    uintptr_t end = claim->base + claim->size;
    for (uintptr_t at = claim->taken; at < end; at = pages.end) {
        MR_TRY(run_at(at, end, &pages));
        if (!(pages.protection & PROT_WRITE))
            return mr_fail(MOOR_ERR_INVALID,
                           "the memory at %p is not writable; pass MOOR_REGISTER_READ_ONLY",
                           (void *)at);
        *on_file |= pages.shared && pages.file;
        if (fault)
            MR_TRY(prefault(&pages));
    }
    return MOOR_OK;
}

static moor_status take_for_writing(mr_pins *pins, mr_claim *claim)
{
    char cause[MR_MESSAGE_SIZE];
    bool on_file = false;
    moor_status status =
        claim->size >= WORTH_PREPARING ? check_writable(claim, true, &on_file) : MOOR_OK;
    if (status != MOOR_OK && status != MOOR_ERR_UNSUPPORTED)
        return status;
    status = mr_pins_take(pins, claim, claim->base + claim->size);
    if (status != MOOR_ERR_DRIVER && status != MOOR_ERR_OUT_OF_MEMORY)
        return status;
    /* The driver's code does not say why. */
    (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
    if (check_writable(claim, false, &on_file) == MOOR_ERR_INVALID)
        return MOOR_ERR_INVALID;
    return mr_fail(status, "%s%s", cause,
                   on_file ? ". Linux pins a shared mapping of a file on disk only with "
                             "MOOR_REGISTER_READ_ONLY"
                           : "");
}

static bool covered(const mr_pins *pins, const mr_claim *claim)
{
    mr_pin pin;
    uintptr_t at = claim->base;
    while (at < claim->base + claim->size && mr_pins_from(pins, at, MOOR_NO_DEVICE, &pin) &&
           pin.base <= at)
        at = pin.base + pin.size;
    return at >= claim->base + claim->size;
}

moor_status mr_pins_take_callers(mr_pins *pins, mr_claim *claim)
{
    uintptr_t end = claim->base + claim->size;
    if (covered(pins, claim))
        return mr_pins_take(pins, claim, end);
    if (!claim->reading)
        return take_for_writing(pins, claim);
    while (claim->taken < end) {
        run pages;
        MR_TRY(run_at(claim->taken, end, &pages));
        MR_TRY(take_for_reading(pins, claim, &pages));
    }
    return MOOR_OK;
}
