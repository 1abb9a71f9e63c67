#include "pin/pinned.h"

#include "base/bytes.h"
#include "base/lock.h"
#include "base/meta.h"
#include "base/status.h"
#include "base/threads.h"
#include "pin/budget.h"
#include "pin/mapping.h"

#include <sys/mman.h>

/* The driver holds up other calls while it registers, for about 10 ms with this much. */
#define BACKGROUND_STRIDE (256 * MR_MIB)

struct mr_pinned {
    mr_plan *plan;
    mr_plan buffer_plan;
    size_t size;
    mr_boundaries boundaries;
    mr_mapping mapping; /* the pinning thread's, like the next three */
    size_t counted_misplaced;
    size_t told;
    bool refused; /* pinning failed, and not for lack of RAM */

    /* Guards the next four, and is held across the driver's calls. */
    mr_mutex lock;
    mr_claim claim;
    size_t locked; /* from the start, by mlock or by registration */
    bool pageable;
    moor_status stuck; /* the driver failed to unregister some of it */

    /* Written by the pinning thread, but for `cancelled`. `outcome` and its message come before
     * `ended`. */
    size_t ready;
    bool cancelled;
    bool ended;
    uint32_t changes; /* rises after `ready` and `ended` do */
    moor_status outcome;
    char message[MR_MESSAGE_SIZE];
    bool threaded;
    pthread_t thread;
};

static void count(size_t *total, size_t *own, size_t now)
{
    __atomic_fetch_add(total, now - *own, __ATOMIC_RELAXED);
    *own = now;
}

static moor_status cancelled(const mr_pinned *ram)
{
    return mr_fail(MOOR_ERR_CANCELLED, "pinning %s was cancelled", MR_BYTES(ram->size));
}

/* Faulting and registering take about as long as each other. */
static moor_status tell(void *user, size_t present)
{
    mr_pinned *ram = user;
    const moor_host_options *options = &ram->plan->options;
    ram->told = mr_max(ram->told, (mr_min(present, ram->size) + ram->ready) / 2);
    if (MR_LOAD(ram->cancelled) ||
        (options->progress != NULL && options->progress(options->user, ram->told, ram->size) != 0))
        return cancelled(ram);
    return MOOR_OK;
}

/* The next four need the lock. */

static moor_status drop_from(mr_pinned *ram, uintptr_t start)
{
    moor_status status = mr_pins_abandon(ram->plan->pins, start, ram->claim.taken);
    ram->claim.taken = start;
    ram->stuck = mr_first_failure(ram->stuck, status);
    return status;
}

static moor_status drop_claim(mr_pinned *ram)
{
    return drop_from(ram, ram->claim.base);
}

static void become_pageable(mr_pinned *ram)
{
    (void)munlock((void *)ram->mapping.base, ram->mapping.size);
    count(&ram->plan->totals.locked, &ram->locked, 0);
    MR_STORE(ram->pageable, true);
}

/* Pins the registration that follows what is ready. */
static moor_status lock_next(mr_pinned *ram, size_t *end)
{
    mr_claim *claim = &ram->claim;
    if (claim->devices != 0) {
        uintptr_t start = claim->taken;
        moor_status status = mr_pins_take(ram->plan->pins, claim, start + 1);
        if (status != MOOR_OK)
            return mr_first_failure(status, drop_from(ram, start));
        *end = mr_min(claim->taken - claim->base, ram->size);
    } else if (!ram->plan->reserved &&
               mlock((void *)(claim->base + ram->locked), *end - ram->locked) != 0) {
        return mr_over_memlock(ram->size - ram->locked);
    }
    claim->cuts.settled = true;
    count(&ram->plan->totals.locked, &ram->locked, *end);
    return MOOR_OK;
}

static moor_status fault_up_to(mr_pinned *ram, size_t size)
{
    MR_TRY(mr_mapping_fault(&ram->mapping, size, tell, ram));
    count(&ram->plan->totals.misplaced, &ram->counted_misplaced, ram->mapping.misplaced);
    return tell(ram, ram->mapping.present);
}

static moor_status pin_next(mr_pinned *ram)
{
    size_t stride = ram->claim.cuts.stride;
    size_t end = stride != 0 ? mr_min(ram->ready + stride, ram->size) : ram->size;
    MR_TRY(fault_up_to(ram, end));
    mr_mutex_lock(&ram->lock);
    moor_status status = lock_next(ram, &end);
    mr_mutex_unlock(&ram->lock);
    ram->refused = status != MOOR_OK;
    MR_TRY(status);
    MR_STORE(ram->ready, end);
    mr_changes_signal(&ram->changes);
    return MOOR_OK;
}

static moor_status pin_rest(mr_pinned *ram)
{
    while (ram->ready < ram->size)
        MR_TRY(pin_next(ram));
    return tell(ram, ram->size);
}

static void *pin_in_background(void *argument)
{
    mr_pinned *ram = argument;
    ram->outcome = pin_rest(ram);
    (void)snprintf(ram->message, sizeof ram->message, "%s", moor_error_message());
    MR_STORE(ram->ended, true);
    mr_changes_signal(&ram->changes);
    return NULL;
}

static moor_status plan_cuts(mr_pinned *ram)
{
    const moor_host_options *options = &ram->plan->options;
    const mr_backend *backend = ram->plan->pins->backend;
    mr_cuts *cuts = &ram->claim.cuts;
    MR_TRY(mr_cuts_init(cuts, backend, ram->size, options->piece_size, options->object_size));
    ram->boundaries =
        (mr_boundaries){.cross_above = options->piece_size, .objects = options->object_size != 0};
    if (options->piece_size != 0 || !mr_plan_has(ram->plan, MOOR_HOST_BACKGROUND))
        return MOOR_OK;
    ram->boundaries.cross_above = SIZE_MAX;
    return mr_cuts_init(cuts, backend, ram->size, mr_max(BACKGROUND_STRIDE, cuts->unit),
                        options->object_size);
}

/* The first registration shows whether the driver wants them smaller. */
static moor_status pin(mr_pinned *ram)
{
    bool background = mr_plan_has(ram->plan, MOOR_HOST_BACKGROUND);
    if (!background)
        MR_TRY(fault_up_to(ram, ram->size));
    MR_TRY(pin_next(ram));
    ram->boundaries.stride = ram->claim.cuts.stride;
    if (ram->claim.cuts.measured)
        ram->boundaries.cross_above = ram->boundaries.stride;
    if (!background || ram->ready == ram->size)
        return pin_rest(ram);
    ram->threaded = mr_thread_start(&ram->thread, pin_in_background, ram);
    if (!ram->threaded)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "no thread could be started to pin in the background; raise ulimit -u");
    return MOOR_OK;
}

static moor_status settle_for_pageable(mr_pinned *ram)
{
    MR_TRY(drop_claim(ram));
    become_pageable(ram);
    __atomic_fetch_add(&ram->plan->totals.failures, 1, __ATOMIC_RELAXED);
    ram->boundaries.stride = 0;
    ram->ready = ram->size;
    return tell(ram, ram->size);
}

static moor_status fill(mr_pinned *ram, mr_shape shape)
{
    mr_plan *plan = ram->plan;
    bool optional = mr_plan_has(plan, MOOR_HOST_PREFER_PINNED) && !shape.insist;
    MR_TRY(plan_cuts(ram));
    ram->claim.cuts.block = shape.block;
    moor_status status = MOOR_OK;
    if (ram->claim.devices == 0 && !plan->reserved)
        status = mr_budget_memlock(ram->size);
    if (!optional)
        MR_TRY(status);
    MR_TRY(mr_mapping_open(&ram->mapping, plan, ram->size, shape.alignment));
    ram->claim.base = ram->claim.taken = ram->mapping.base;
    ram->refused = status != MOOR_OK;
    if (status == MOOR_OK)
        status = pin(ram);
    /* After a success, `refused` may be the background thread's. */
    return status != MOOR_OK && optional && ram->refused ? settle_for_pageable(ram) : status;
}

static moor_status finish_creating(mr_pinned *ram, mr_shape shape, uint64_t devices,
                                   mr_pinned **made)
{
    char cause[MR_MESSAGE_SIZE];
    ram->size = shape.size;
    ram->claim = (mr_claim){.size = shape.size, .devices = devices, .fresh = true};
    moor_status status = fill(ram, shape);
    if (status == MOOR_OK) {
        *made = ram;
        return MOOR_OK;
    }
    (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
    (void)mr_pinned_destroy(ram);
    return mr_fail(status, "%s", cause);
}

moor_status mr_pinned_create(mr_plan *plan, mr_shape shape, uint64_t devices, mr_pinned **made)
{
    mr_pinned *ram = mr_meta_alloc(sizeof *ram);
    if (ram == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    ram->plan = plan;
    return finish_creating(ram, shape, devices, made);
}

moor_status mr_pinned_buffer(mr_pins *pins, int device, size_t size, mr_pinned **made)
{
    mr_plan plan;
    moor_host_options options = {.struct_size = sizeof options, .flags = MOOR_HOST_DONT_FORK};
    MR_TRY(mr_plan_init(&plan, pins, &options, device, MOOR_HUGE_TRANSPARENT));
    mr_pinned *ram = mr_meta_alloc(sizeof *ram);
    if (ram == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    ram->buffer_plan = plan;
    ram->plan = &ram->buffer_plan;
    return finish_creating(ram, (mr_shape){.size = size}, (uint64_t)1 << device, made);
}

moor_status mr_pinned_destroy(mr_pinned *ram)
{
    mr_pin_totals *totals = &ram->plan->totals;
    mr_pin left;
    mr_pinned_cancel(ram);
    if (ram->threaded)
        (void)pthread_join(ram->thread, NULL);
    bool taken = ram->claim.taken != ram->claim.base;
    moor_status status = drop_claim(ram);
    /* Whatever came to lie at a registered address would be copied to and from the old pages. */
    if (status == MOOR_OK && taken &&
        mr_pins_from(ram->plan->pins, ram->claim.base, MOOR_NO_DEVICE, &left) &&
        left.base < ram->claim.base + ram->size)
        status =
            mr_fail(MOOR_ERR_BUSY, "another context holds the memory at %p, so it stays mapped",
                    (void *)left.base);
    if (ram->mapping.plan != NULL)
        mr_mapping_close(&ram->mapping, status == MOOR_OK && ram->stuck == MOOR_OK);
    count(&totals->locked, &ram->locked, 0);
    count(&totals->misplaced, &ram->counted_misplaced, 0);
    mr_meta_free(ram);
    return status;
}

uintptr_t mr_pinned_base(const mr_pinned *ram)
{
    return ram->claim.base;
}

int mr_pinned_file(const mr_pinned *ram)
{
    return mr_mapping_file(&ram->mapping);
}

mr_boundaries mr_pinned_boundaries(const mr_pinned *ram)
{
    return ram->boundaries;
}

bool mr_pinned_pageable(const mr_pinned *ram)
{
    return MR_LOAD(ram->pageable);
}

static moor_status bind(mr_pinned *ram, int device)
{
    mr_claim *claim = &ram->claim;
    uint64_t before = claim->devices;
    claim->devices |= (uint64_t)1 << device;
    moor_status status = before != 0
                             ? mr_pins_reach(ram->plan->pins, claim->base, claim->taken, device)
                             : mr_pins_take(ram->plan->pins, claim, claim->base + ram->locked);
    if (status == MOOR_OK)
        return MOOR_OK;
    claim->devices = before;
    if (before == 0)
        (void)drop_claim(ram);
    return status;
}

moor_status mr_pinned_bind(mr_pinned *ram, int device)
{
    mr_mutex_lock(&ram->lock);
    moor_status status = ram->pageable ? MOOR_OK : bind(ram, device);
    mr_mutex_unlock(&ram->lock);
    return status;
}

void mr_pinned_unbind(mr_pinned *ram)
{
    mr_mutex_lock(&ram->lock);
    (void)drop_claim(ram);
    ram->claim.devices = 0;
    mr_mutex_unlock(&ram->lock);
}

moor_status mr_pinned_unpin(mr_pinned *ram)
{
    mr_mutex_lock(&ram->lock);
    moor_status status = drop_claim(ram);
    become_pageable(ram);
    mr_mutex_unlock(&ram->lock);
    return status;
}

moor_status mr_pinned_await(mr_pinned *ram, size_t size, uint64_t timeout_ms)
{
    uint64_t now = mr_clock_ms();
    uint64_t deadline = now + mr_min(timeout_ms, UINT64_MAX - now);
    for (;;) {
        uint32_t seen = MR_LOAD(ram->changes);
        bool ended = MR_LOAD(ram->ended);
        size_t ready = MR_LOAD(ram->ready);
        /* Past the end, the wait is for the last call of the progress callback too. */
        if (ready >= size || (ready == ram->size && (ended || !ram->threaded)))
            return MOOR_OK;
        if (ended)
            return mr_fail(ram->outcome, "background pinning stopped at %s of %s: %s",
                           MR_BYTES(ready), MR_BYTES(ram->size), ram->message);
        if (!mr_changes_await(&ram->changes, seen, deadline))
            return mr_fail(MOOR_ERR_BUSY, "%s of %s are pinned so far", MR_BYTES(ready),
                           MR_BYTES(ram->size));
    }
}

size_t mr_pinned_prospect(const mr_pinned *ram)
{
    return MR_LOAD(ram->ended) ? MR_LOAD(ram->ready) : ram->size;
}

void mr_pinned_cancel(mr_pinned *ram)
{
    if (!ram->threaded)
        return;
    MR_STORE(ram->cancelled, true);
    (void)mr_pinned_await(ram, SIZE_MAX, MOOR_FOREVER);
}
