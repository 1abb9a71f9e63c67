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
    mr_mutex granting; /* held through a grant or revoke, its wait included */
    struct mr_import *next;
} import;

void mr_imports_init(mr_imports *imports, mr_allocator *allocator)
{
    *imports = (mr_imports){.allocator = allocator, .timeout_ms = TIMEOUT_MS};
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

static moor_status list(mr_imports *imports, import *fresh)
{
    moor_foreign range = {.base = (void *)mr_view_block(&fresh->view),
                          .size = fresh->view.layout.size,
                          .kind = fresh->view.kind,
                          .device = device_of(fresh)};
    MR_TRY(mr_tracker_add_foreign(&imports->allocator->tracker, &range, MOOR_TRAIT_IMPORTED));
    fresh->next = imports->list;
    imports->list = fresh;
    return MOOR_OK;
}

/* Counts one more use of an import like `fresh` or else, if that is mapped, of `fresh` itself.
 * Leaves `taken` NULL if neither. */
static moor_status take(mr_imports *imports, import *fresh, import **taken)
{
    moor_status status = MOOR_OK;
    mr_mutex_lock(&imports->lock);
    import *found = imports->list;
    while (found != NULL && (found->view.device != fresh->view.device ||
                             memcmp(found->secret, fresh->secret, sizeof fresh->secret) != 0))
        found = found->next;
    if (found == NULL && fresh->view.start != 0 && (status = list(imports, fresh)) == MOOR_OK)
        found = fresh;
    if (found != NULL)
        found->count++;
    mr_mutex_unlock(&imports->lock);
    *taken = found;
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
    fresh->view = (mr_view){.allocator = imports->allocator, .device = device};
    memcpy(fresh->secret, feed->secret, sizeof fresh->secret);
    moor_status status = obtain(imports, feed, fresh, &taken);
    if (taken != NULL)
        *block = (mr_imported){(void *)mr_view_block(&taken->view), taken->view.layout.size};
    if (taken != fresh)
        (void)discard(fresh);
    return status;
}

/* The link to the import that holds `address`; it points to NULL if there is none. */
static import **find(mr_imports *imports, uintptr_t address)
{
    import **link = &imports->list;
    while (*link != NULL && address - mr_view_block(&(*link)->view) >= (*link)->view.layout.size)
        link = &(*link)->next;
    return link;
}

bool mr_imports_contain(mr_imports *imports, uintptr_t address)
{
    mr_mutex_lock(&imports->lock);
    bool held = *find(imports, address) != NULL;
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
    import **link = find(imports, address);
    import *found = *link;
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
        *link = found->next;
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
    import *found = *find(imports, address);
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
    for (import **link = &imports->list, *each; (each = *link) != NULL;) {
        if (device != NULL && device_of(each) != *device) {
            link = &each->next;
            continue;
        }
        (void)mr_tracker_remove_foreign(&imports->allocator->tracker, mr_view_block(&each->view));
        *link = each->next;
        each->next = gone;
        gone = each;
        ++*count;
    }
    mr_mutex_unlock(&imports->lock);
    return discard_all(gone);
}
