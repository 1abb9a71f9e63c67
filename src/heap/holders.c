/* Which streams have pages for large blocks. The arenas that have any are in a list, and they all
 * serve one stream exactly if no two neighbours there differ. */
#include "heap/heap.h"

static const moor_stream *stream_at(mr_link *link)
{
    return MR_CONTAINER(link, mr_arena, holder)->stream;
}

static size_t differ(mr_link *one, mr_link *other)
{
    return one != NULL && other != NULL && stream_at(one) != stream_at(other);
}

/* How many more neighbours differ with this link in the list than without it. */
static size_t differences_of(mr_link *link)
{
    return differ(link->older, link) + differ(link, link->newer) - differ(link->older, link->newer);
}

void mr_holders_add(mr_arena *arena)
{
    mr_list_append(&arena->heap->holders.arenas, &arena->holder);
    arena->heap->holders.differences += differences_of(&arena->holder);
}

void mr_holders_remove(mr_arena *arena)
{
    arena->heap->holders.differences -= differences_of(&arena->holder);
    mr_list_remove(&arena->heap->holders.arenas, &arena->holder);
}

bool mr_holders_besides(const mr_heap *heap, const moor_stream *stream)
{
    mr_link *any = heap->holders.arenas.oldest;
    return heap->holders.differences != 0 || (any != NULL && stream_at(any) != stream);
}
