/* The event and pressure callbacks. Each is copied out under its lock and called without it. */
#include "heap/heap.h"

void mr_heap_on_event(mr_heap *heap, moor_event_fn *callback, void *user)
{
    mr_mutex_lock(&heap->lock);
    mr_spin_lock(&heap->callback_lock);
    heap->announced = heap->pool.reserved;
    MR_STORE(heap->events.callback, callback);
    heap->events.user = user;
    mr_spin_unlock(&heap->callback_lock);
    for (mr_arena *arena = heap->arenas; arena != NULL; arena = arena->next)
        mr_arena_rekey(arena);
    mr_mutex_unlock(&heap->lock);
}

void mr_heap_on_pressure(mr_heap *heap, moor_pressure_fn *callback, void *user)
{
    mr_spin_lock(&heap->callback_lock);
    heap->pressure.callback = callback;
    heap->pressure.user = user;
    mr_spin_unlock(&heap->callback_lock);
}

void mr_pool_emit(moor_pool *pool, moor_event_type type, uintptr_t address, size_t size,
                  moor_stream *argument)
{
    mr_heap *heap = pool->heap;
    mr_spin_lock(&heap->callback_lock);
    moor_event_fn *callback = heap->events.callback;
    void *user = heap->events.user;
    mr_spin_unlock(&heap->callback_lock);
    if (callback != NULL)
        callback(user, &(moor_event){.struct_size = sizeof(moor_event),
                                     .type = type,
                                     .pool = pool,
                                     .pointer = (void *)address,
                                     .size = size,
                                     .stream = argument});
}

void mr_heap_announce(mr_heap *heap, moor_stream *argument)
{
    if (!mr_heap_observed(heap))
        return;
    mr_spin_lock(&heap->callback_lock);
    size_t now = MR_LOAD(heap->pool.reserved);
    size_t before = heap->announced;
    heap->announced = now;
    mr_spin_unlock(&heap->callback_lock);
    if (now > before)
        mr_pool_emit(&heap->pool, MOOR_EVENT_GROW, 0, now - before, argument);
    else if (now < before)
        mr_pool_emit(&heap->pool, MOOR_EVENT_SHRINK, 0, before - now, argument);
}

bool mr_pool_relieve(moor_pool *pool, size_t size, moor_stream *argument, size_t attempt)
{
    static _Thread_local bool relieving;
    mr_heap *heap = pool->heap;
    mr_spin_lock(&heap->callback_lock);
    moor_pressure_fn *callback = heap->pressure.callback;
    void *user = heap->pressure.user;
    mr_spin_unlock(&heap->callback_lock);
    if (callback == NULL || relieving)
        return false;
    relieving = true;
    bool again = callback(user, &(moor_pressure){.struct_size = sizeof(moor_pressure),
                                                 .pool = pool,
                                                 .size = size,
                                                 .stream = argument,
                                                 .attempt = attempt}) != 0;
    relieving = false;
    return again;
}
