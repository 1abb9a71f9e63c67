#include "preload/core/map.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_ROOM 8

typedef struct pre_node {
    struct pre_node *next;
    uintptr_t key;
    unsigned char record[];
} node;

/* Keys are aligned, so only the high bits of the product are well mixed. */
static uint64_t hash(uintptr_t key)
{
    return key * 0x9e3779b97f4a7c15U;
}

static pre_shard *lock(pre_shard *shard)
{
    while (atomic_exchange_explicit(&shard->locked, true, memory_order_acquire))
        (void)sched_yield();
    return shard;
}

static pre_shard *lock_for(pre_map *map, uintptr_t key)
{
    return lock(&map->shards[hash(key) >> (64 - PRE_SHARD_BITS)]);
}

static void unlock(pre_shard *shard)
{
    atomic_store_explicit(&shard->locked, false, memory_order_release);
}

/* The link to the key's node, or else the end of its chain. The shard has room. */
static node **link_to(const pre_shard *shard, uintptr_t key)
{
    node **link = &shard->chains[hash(key) >> 32 & (shard->room - 1)];
    while (*link != NULL && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

/* Without memory the chains just get longer. */
static void grow(pre_shard *shard)
{
    size_t old_room = shard->room;
    node **old = shard->chains;
    size_t room = old_room != 0 ? 2 * old_room : FIRST_ROOM;
    node **chains = calloc(room, sizeof(node *));
    if (chains == NULL)
        return;
    shard->chains = chains;
    shard->room = room;
    for (size_t i = 0; i < old_room; i++) {
        for (node *each; (each = old[i]) != NULL;) {
            old[i] = each->next;
            each->next = NULL;
            *link_to(shard, each->key) = each;
        }
    }
    free(old);
}

static node *find_or_add(pre_shard *shard, uintptr_t key, size_t record_size)
{
    if (shard->count >= shard->room)
        grow(shard);
    if (shard->room == 0)
        return NULL;
    node **link = link_to(shard, key);
    if (*link != NULL)
        return *link;
    node *fresh = shard->spare != NULL ? shard->spare : malloc(sizeof *fresh + record_size);
    if (fresh != NULL) {
        fresh->next = NULL;
        fresh->key = key;
        shard->spare = NULL;
        shard->count++;
    }
    return *link = fresh;
}

bool pre_map_put(pre_map *map, uintptr_t key, const void *record)
{
    pre_shard *shard = lock_for(map, key);
    node *home = find_or_add(shard, key, map->record_size);
    if (home != NULL)
        memcpy(home->record, record, map->record_size);
    unlock(shard);
    return home != NULL;
}

static void unlink_node(pre_shard *shard, node **link)
{
    node *gone = *link;
    *link = gone->next;
    shard->count--;
    if (shard->spare == NULL)
        shard->spare = gone;
    else
        free(gone);
}

static bool read_record(pre_map *map, uintptr_t key, void *record, bool take)
{
    pre_shard *shard = lock_for(map, key);
    node **link = shard->room != 0 ? link_to(shard, key) : NULL;
    bool found = link != NULL && *link != NULL;
    if (found)
        memcpy(record, (*link)->record, map->record_size);
    if (found && take)
        unlink_node(shard, link);
    unlock(shard);
    return found;
}

bool pre_map_get(pre_map *map, uintptr_t key, void *record)
{
    return read_record(map, key, record, false);
}

bool pre_map_take(pre_map *map, uintptr_t key, void *record)
{
    return read_record(map, key, record, true);
}

bool pre_map_take_if(pre_map *map, bool (*wanted)(const void *record, const void *user),
                     const void *user, void *record)
{
    bool found = false;
    for (size_t i = 0; !found && i < 1 << PRE_SHARD_BITS; i++) {
        pre_shard *shard = lock(&map->shards[i]);
        for (size_t chain = 0; !found && chain < shard->room; chain++) {
            node **link = &shard->chains[chain];
            while (*link != NULL && !wanted((*link)->record, user))
                link = &(*link)->next;
            found = *link != NULL;
            if (found) {
                memcpy(record, (*link)->record, map->record_size);
                unlink_node(shard, link);
            }
        }
        unlock(shard);
    }
    return found;
}
