/* A hash table from addresses or handles to records of one size, for any number of threads. Records
 * are copied in and out, so none can vanish under a reader. */
#ifndef PRELOAD_CORE_MAP_H
#define PRELOAD_CORE_MAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRE_SHARD_BITS 6

typedef struct pre_shard {
    _Alignas(64) atomic_bool locked; /* guards the rest; innermost */
    size_t count;
    size_t room; /* 0, or a power of two */
    struct pre_node **chains;
    struct pre_node *spare;
} pre_shard;

/* Empty with all but `record_size` zero. */
typedef struct pre_map {
    size_t record_size;
    pre_shard shards[1 << PRE_SHARD_BITS];
} pre_map;

/* Adds or replaces. False if there is no memory, which a replacement does not need. */
bool pre_map_put(pre_map *map, uintptr_t key, const void *record);

/* Both say whether the key was there. The second removes it. */
bool pre_map_get(pre_map *map, uintptr_t key, void *record);
bool pre_map_take(pre_map *map, uintptr_t key, void *record);

/* Takes any one record that `wanted` accepts, and says whether there was one. */
bool pre_map_take_if(pre_map *map, bool (*wanted)(const void *record, const void *user),
                     const void *user, void *record);

#endif
