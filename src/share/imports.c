#include "share/imports.h"

#include "base/meta.h"
#include "base/status.h"
#include "share/peers.h"

#include <string.h>

/* An exporter answers between the misses of its pool, and a large one lasts seconds. */
#define TIMEOUT_MS 30000

typedef struct mr_import {
    mr_view view;
    uint64_t secret[2]; /* tells the block, by whichever way it came */
    size_t count;
    mr_mutex granting;      /* held through a grant or revoke, its wait included */
    struct mr_import *next; /* among those that are to be unmapped */
} import;

void mr_imports_init(mr_imports *imports, mr_allocator *allocator)
{
    *imports = (mr_imports){.allocator = allocator, .timeout_ms = TIMEOUT_MS};
}

void mr_imports_destroy(mr_imports *imports)
{
    mr_range_map_destroy(&imports->by_address);
    mr_range_map_destroy(&imports->by_secret);
}

static int device_of(const import *some)
{
    return some->view.device != NULL ? some->view.device->index : MOOR_NO_DEVICE;
}

static moor_status discard(import *old)
{
    moor_status status = mr_view_unmap(&old->view);
    mr_view_forget_peers(&old->view);
    mr_meta_free(old);
    return status;
}

/* The import that holds `address`, or NULL. */
static import *find(const mr_imports *imports, uintptr_t address)
{
    import *found = mr_range_map_floor(&imports->by_address, address);
    return found != NULL && address - mr_view_block(&found->view) < found->view.layout.size ? found
                                                                                            : NULL;
}

/* Of by_secret. Secrets are random, so two imports have one key only if they are alike. */
static uintptr_t key_of(const import *some)
{
    return some->secret[0] + (uintptr_t)device_of(some);
}

static void unlist(mr_imports *imports, const import *old)
{
    mr_range_map_remove(&imports->by_secret, key_of(old));
    mr_range_map_remove(&imports->by_address, mr_view_block(&old->view));
}

static moor_status list(mr_imports *imports, import *fresh)
{
    uintptr_t block = mr_view_block(&fresh->view);
    moor_foreign range = {.base = (void *)block,
                          .size = fresh->view.layout.size,
                          .kind = fresh->view.kind,
                          .device = device_of(fresh)};
    if (find(imports, block) != NULL)
        return mr_fail(MOOR_ERR_OVERLAP, "another block is imported at %p", range.base);
    MR_TRY(mr_range_map_insert(&imports->by_secret, key_of(fresh), fresh));
    moor_status status = mr_range_map_insert(&imports->by_address, block, fresh);
    if (status != MOOR_OK) {
        mr_range_map_remove(&imports->by_secret, key_of(fresh));
        return status;
    }
    status = mr_tracker_add_foreign(&imports->allocator->tracker, &range, MOOR_TRAIT_IMPORTED);
    if (status != MOOR_OK)
        unlist(imports, fresh);
    return status;
}

/* Counts one more use of an import like `fresh` or else, if that is mapped, of `fresh` itself.
 * Leaves `taken` NULL if neither. */
static moor_status take(mr_imports *imports, import *fresh, import **taken)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&imports->lock);
    import *found = mr_range_map_floor(&imports->by_secret, key_of(fresh));
    if (found == NULL || key_of(found) != key_of(fresh))
        found = fresh->view.start != 0 && (status = list(imports, fresh)) == MOOR_OK ? fresh : NULL;
    else if (memcmp(found->secret, fresh->secret, sizeof fresh->secret) != 0)
        status = mr_wire_malformed();
    if (status == MOOR_OK && found != NULL) {
        found->count++;
        *taken = found;
    }
    mr_mutex_unlock(&imports->lock);
    return status;
}

static moor_status obtain(mr_imports *imports, mr_feed *feed, import *fresh, import **taken)
{
    MR_TRY(mr_view_describe(&fresh->view, feed));
    MR_TRY(take(imports, fresh, taken));
    if (*taken != NULL)
        return MOOR_OK;
    MR_TRY(mr_view_map(&fresh->view, feed));
    return take(imports, fresh, taken);
}

moor_status mr_imports_add(mr_imports *imports, mr_feed *feed, mr_device *device,
                           mr_imported *block)
{
    import *taken = NULL;
    import *fresh = mr_meta_alloc(sizeof *fresh);
    if (fresh == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    fresh->view =
        (mr_view){.allocator = imports->allocator, .mirrors = &imports->mirrors, .device = device};
    memcpy(fresh->secret, feed->secret, sizeof fresh->secret);
    moor_status status = obtain(imports, feed, fresh, &taken);
    if (taken != NULL)
        *block = (mr_imported){(void *)mr_view_block(&taken->view), taken->view.layout.size};
    if (taken != fresh)
        (void)discard(fresh);
    return status;
}

bool mr_imports_contain(mr_imports *imports, uintptr_t address)
{
    mr_mutex_lock(&imports->lock);
    bool held = find(imports, address) != NULL;
    mr_mutex_unlock(&imports->lock);
    return held;
}

static moor_status not_imported(uintptr_t address)
{
    return mr_fail(MOOR_ERR_UNKNOWN_POINTER, "%p is in no imported block", (void *)address);
}

/* Sets `gone` after the last use. */
static moor_status drop(mr_imports *imports, uintptr_t address, bool registered, import **gone)
{
    import *found = find(imports, address);
    if (found == NULL)
        return not_imported(address);
    if (mr_view_block(&found->view) != address)
        return mr_fail(MOOR_ERR_INTERIOR_POINTER, "%p is inside the block imported at %p",
                       (void *)address, (void *)mr_view_block(&found->view));
    if (found->count == 1 && registered)
        return mr_fail(MOOR_ERR_BUSY,
                       "a registered or leased range lies inside the block imported at %p",
                       (void *)address);
    if (found->count == 1) {
        MR_TRY(mr_tracker_remove_foreign(&imports->allocator->tracker, address));
        unlist(imports, found);
        *gone = found;
    }
    found->count--;
    return MOOR_OK;
}

/* Goes on past a failure. */
static moor_status discard_all(import *first)
{
    moor_status status = MOOR_OK;
    for (import *next; first != NULL; first = next) {
        next = first->next;
        status = mr_first_failure(status, discard(first));
    }
    return status;
}

static import *take_retired(mr_imports *imports)
{
    mr_mutex_lock(&imports->lock);
    import *first = imports->retired;
    imports->retired = NULL;
    mr_mutex_unlock(&imports->lock);
    return first;
}

static void retire(mr_imports *imports, import *first)
{
    mr_mutex_lock(&imports->lock);
    import **end = &first;
    while (*end != NULL)
        end = &(*end)->next;
    *end = imports->retired;
    imports->retired = first;
    mr_mutex_unlock(&imports->lock);
}

/* Only what was retired before the wait began is covered by it. */
static moor_status wait_and_discard(mr_imports *imports, import *first)
{
    moor_status status = mr_allocator_sync(imports->allocator, NULL);
    if (status == MOOR_OK)
        return discard_all(first);
    retire(imports, first);
    return status == MOOR_ERR_BUSY ? MOOR_OK : status;
}

moor_status mr_imports_settle(mr_imports *imports)
{
    import *retired = take_retired(imports);
    return retired != NULL ? wait_and_discard(imports, retired) : MOOR_OK;
}

moor_status mr_imports_remove(mr_imports *imports, uintptr_t address, bool registered)
{
    import *gone = NULL;
    mr_mutex_lock(&imports->lock);
    moor_status status = drop(imports, address, registered, &gone);
    mr_mutex_unlock(&imports->lock);
    MR_TRY(status);
    import *retired = take_retired(imports);
    if (gone != NULL)
        gone->next = retired;
    return wait_and_discard(imports, gone != NULL ? gone : retired);
}

moor_status mr_imports_change_access(mr_imports *imports, uintptr_t address, uint64_t devices,
                                     bool allow)
{
    mr_mutex_lock(&imports->lock);
    import *found = find(imports, address);
    mr_mutex_unlock(&imports->lock);
    if (found == NULL)
        return not_imported(address);
    mr_mutex_lock(&found->granting);
    moor_status status = (allow ? mr_view_grant : mr_view_revoke)(&found->view, devices);
    mr_mutex_unlock(&found->granting);
    return status;
}

moor_status mr_imports_clear(mr_imports *imports, const int *device, size_t *count)
{
    import *gone = take_retired(imports);
    mr_mutex_lock(&imports->lock);
    uintptr_t at = 0;
    for (import *each; (each = mr_range_map_ceiling(&imports->by_address, at)) != NULL;) {
        at = mr_view_block(&each->view) + 1;
        if (device != NULL && device_of(each) != *device)
            continue;
        (void)mr_tracker_remove_foreign(&imports->allocator->tracker, mr_view_block(&each->view));
        unlist(imports, each);
        each->next = gone;
        gone = each;
        ++*count;
    }
    mr_mutex_unlock(&imports->lock);
    return discard_all(gone);
}
