/* What a context tells `moorage top`. No lock is taken here that is held across a driver call, so
 * a process that is stuck in the driver still answers. */
#include "context/context.h"

#include <moorage/client.h>

#include <stdio.h>
#include <string.h>

typedef struct census {
    const char *backend;
    mr_top_table *table;
    mr_top_group group;
} census;

static void add_row(const census *taking, const char *name, mr_top_row row)
{
    (void)snprintf(row.backend, sizeof row.backend, "%s", taking->backend);
    (void)snprintf(row.name, sizeof row.name, "%s", name);
    row.group = taking->group;
    mr_top_add(taking->table, &row);
}

static void add_holding(void *user, const mr_heap *heap, const char *tag, const mr_holding *held)
{
    moor_pool_info info = mr_heap_info(heap);
    add_row(user, tag,
            (mr_top_row){.device = info.device,
                         .kind = info.kind,
                         .bytes = {[MR_TOP_LIVE] = held->live,
                                   [MR_TOP_CACHED] = held->cached,
                                   [MR_TOP_PINNED] = held->pinned,
                                   [MR_TOP_ASLEEP] = held->asleep,
                                   [MR_TOP_SPILLED] = held->spilled,
                                   [MR_TOP_SPILL_CACHE] = held->spill_cache}});
}

static moor_status add_total(void *user, moor_pool *pool)
{
    mr_holding held = mr_heap_holding(pool->heap);
    add_holding(user, pool->heap, "", &held);
    return MOOR_OK;
}

static moor_status add_tags(void *user, moor_pool *pool)
{
    mr_heap_each_tag(pool->heap, add_holding, user);
    return MOOR_OK;
}

static int add_client(void *user, const moor_client_use *use)
{
    add_row(user, use->name,
            (mr_top_row){
                .device = use->device, .kind = use->kind, .bytes = {[MR_TOP_LIVE] = use->bytes}});
    return 0;
}

/* The totals come first, since a full table omits what comes last. */
static void describe(mr_top_subject *subject, mr_top_table *table)
{
    moor_context *context = MR_CONTAINER(subject, moor_context, top);
    const char *backend = context->allocator.backend->ops->name;
    (void)mr_allocator_each_pool(&context->allocator, add_total,
                                 &(census){backend, table, MR_TOP_TOTAL});
    mr_context_walk_clients(context, true, add_client, &(census){backend, table, MR_TOP_CLIENT});
    (void)mr_allocator_each_pool(&context->allocator, add_tags,
                                 &(census){backend, table, MR_TOP_TAG});
}

void mr_context_offer_to_top(moor_context *context)
{
    if (!context->allocator.settings.hidden &&
        strcmp(context->allocator.backend->ops->name, "host") != 0)
        context->top.describe = describe;
}

void mr_context_note_pool(moor_context *context, moor_kind kind)
{
    if (context->top.describe != NULL && kind != MOOR_HOST)
        mr_top_list(&context->top);
}
