/* Access to a paged heap, which the driver keeps for each mapping. A device has it if it is in the
 * heap's `access` or the extent's `peers`, unless a failed undoing has left that in doubt. */
#include "access/grant.h"

#include "base/status.h"
#include "memory/mapping.h"
#include "residency/sparse.h"

/* A change goes over the same mappings twice: to make it, and then to note or undo it. */
typedef enum stage {
    MAKE,
    NOTE,
    UNDO
} stage;

typedef struct pass {
    const mr_access_change *change;
    stage stage;
    size_t tried; /* mappings that MAKE came to, and UNDO has still to; the last one has failed */
} pass;

typedef struct mapping {
    uintptr_t start;
    size_t size;
    uint64_t peers;
    bool absent;
} mapping;

/* Sets or clears `devices`, while those in `stay` have access either way. */
static moor_status tell_driver(const mr_heap *heap, mapping at, uint64_t devices, uint64_t stay,
                               bool allow)
{
    if (devices == 0 || at.absent)
        return MOOR_OK;
    return allow ? mr_driver_set_access(heap->device, at.start, at.size, stay | devices)
                 : mr_driver_clear_access(heap->device, at.start, at.size, devices);
}

static moor_status visit(pass *run, mapping *at)
{
    const mr_access_change *change = run->change;
    mr_heap *heap = change->heap;
    uint64_t had = MR_LOAD(heap->access) | at->peers;
    uint64_t devices = change->devices;
    if (!change->allow && change->part != NULL)
        devices &= ~mr_granted_within(heap, at->start, at->start + at->size, devices);
    uint64_t differ = devices & (change->allow ? ~had : had);
    switch (run->stage) {
    case MAKE:
        run->tried++;
        return tell_driver(heap, *at, differ | (devices & heap->grants.doubted), had,
                           change->allow);
    case NOTE:
        if (!change->allow)
            at->peers &= ~devices;
        else if (change->part != NULL)
            at->peers |= devices;
        return MOOR_OK;
    case UNDO:
        break;
    }
    if (tell_driver(heap, *at, differ, had, !change->allow) != MOOR_OK)
        heap->grants.doubted |= differ;
    return --run->tried != 0 ? MOOR_OK : MOOR_ERR_CANCELLED;
}

/* Inactive mappings too: work may still use them, and their pages come back with no driver call. */
static moor_status visit_space(pass *run, const mr_space *space)
{
    const mr_granted *part = run->change->part;
    uintptr_t end = part != NULL ? part->base + part->size : UINTPTR_MAX;
    if (part != NULL && !mr_region_contains(&space->region, part->base))
        return MOOR_OK;
    for (size_t i = part != NULL ? mr_space_index(space, part->base) : 0; i < space->extents.count;
         i++) {
        mr_extent *extent = space->extents.items[i];
        if (extent->start >= end)
            break;
        if (extent->page == NULL)
            continue;
        mapping at = {extent->start, extent->size, extent->peers, extent->page->absent};
        MR_TRY(visit(run, &at));
        extent->peers = at.peers;
    }
    return MOOR_OK;
}

static moor_status visit_sparse(pass *run, const moor_sparse *sparse)
{
    for (size_t slot = 0; slot < sparse->slots; slot++) {
        const mr_page *page = sparse->pages[slot];
        if (page != NULL)
            MR_TRY(visit(run, &(mapping){mr_sparse_address(sparse, slot), page->size,
                                         .absent = page->absent}));
    }
    return MOOR_OK;
}

static moor_status visit_all(pass *run)
{
    mr_heap *heap = run->change->heap;
    for (const mr_space *space = NULL; (space = mr_heap_next_space(heap, space)) != NULL;)
        MR_TRY(visit_space(run, space));
    if (run->change->part != NULL)
        return MOOR_OK;
    for (const moor_pool *pool = &heap->pool; pool != NULL; pool = mr_pool_next(pool)) {
        for (const moor_sparse *sparse = pool->sparse; sparse != NULL; sparse = sparse->next)
            MR_TRY(visit_sparse(run, sparse));
    }
    return MOOR_OK;
}

/* A device that maps only on request may allow no peers at all. An empty range asks, lest a heap
 * that has no mapping yet take a grant that would fail each later one. */
static moor_status ask_whether_peers_are_allowed(const mr_access_change *change)
{
    if (!change->allow || !change->heap->device->props.pages_on_request)
        return MOOR_OK;
    return tell_driver(change->heap, (mapping){0}, change->devices, 0, true);
}

moor_status mr_pages_change_access(const mr_access_change *change)
{
    char cause[MR_MESSAGE_SIZE];
    MR_TRY(ask_whether_peers_are_allowed(change));
    pass run = {.change = change, .stage = MAKE};
    moor_status status = visit_all(&run);
    if (status != MOOR_OK) {
        (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
        run.stage = UNDO;
        (void)visit_all(&run);
        return mr_fail(status, "%s", cause);
    }
    if (change->part == NULL)
        change->heap->grants.doubted &= ~change->devices;
    run.stage = NOTE;
    return visit_all(&run);
}
