/* The walk. It lists the bases under each lock in turn, then looks them up with no lock held. */
#include "track/tracker.h"

#include "base/status.h"
#include "base/vector.h"

#include <stdlib.h>

static moor_status list_table(mr_block_table *table, mr_vector *bases)
{
    mr_spin_lock(&table->lock);
    moor_status status = mr_vector_reserve(bases, table->count);
    for (const mr_block *block = NULL;
         status == MOOR_OK && (block = mr_block_table_next(table, block)) != NULL;)
        bases->items[bases->count++] = (void *)block->start;
    mr_spin_unlock(&table->lock);
    return status;
}

static moor_status list_bases(mr_tracker *tracker, mr_vector *bases)
{
    for (mr_block_table *table = MR_LOAD(tracker->tables); table != NULL; table = table->next)
        MR_TRY(list_table(table, bases));
    moor_status status = MOOR_OK;
    mr_mutex_lock(&tracker->lock);
    for (const mr_foreign *each = tracker->made_foreign; each != NULL && status == MOOR_OK;
         each = each->next_made) {
        if (each->region.sequence != 0)
            status = mr_vector_push(bases, (void *)each->region.base);
    }
    mr_mutex_unlock(&tracker->lock);
    return status;
}

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)(*(void *const *)left);
    uintptr_t b = (uintptr_t)(*(void *const *)right);
    return (a > b) - (a < b);
}

/* Visits each record that begins at `base`, outermost first. Returns whether to stop. */
static bool visit_base(mr_tracker *tracker, void *base, moor_walk_fn *visit, void *user)
{
    for (unsigned depth = 0; depth < MR_LOAD(tracker->depths); depth++) {
        moor_info info = MOOR_INFO_INIT;
        if (mr_tracker_find(tracker, (uintptr_t)base, depth + 1, &info) != NULL &&
            info.depth == depth && info.base == base && visit(user, &info) != 0)
            return true;
    }
    return false;
}

moor_status mr_tracker_walk(mr_tracker *tracker, moor_walk_fn *visit, void *user)
{
    mr_vector bases = {0};
    moor_status status = list_bases(tracker, &bases);
    if (status == MOOR_OK && bases.count != 0) {
        qsort(bases.items, bases.count, sizeof(void *), by_address);
        for (size_t i = 0; i < bases.count; i++) {
            bool seen = i > 0 && bases.items[i] == bases.items[i - 1];
            if (!seen && visit_base(tracker, bases.items[i], visit, user))
                break;
        }
    }
    mr_vector_destroy(&bases);
    return status;
}
