/* An ordered map from start addresses to pointers, with one writer and lock-free readers.
 *
 * Writers must be serialised by the caller. A reader runs beside them and returns an answer that
 * was true at some moment during its call. Nodes are type-stable until the map is destroyed.
 */
#ifndef MR_TRACK_RANGE_MAP_H
#define MR_TRACK_RANGE_MAP_H

#include <moorage/moorage.h>

/* All zero is an empty map. */
typedef struct mr_range_map {
    uint64_t version; /* odd while a writer is at work */
    struct mr_map_node *root;
    struct mr_map_node *spare;
} mr_range_map;

void mr_range_map_destroy(mr_range_map *map);

/* `key` is absent and `value` is not NULL. On failure nothing changes. */
moor_status mr_range_map_insert(mr_range_map *map, uintptr_t key, void *value);

/* `key` is present. Never allocates. */
void mr_range_map_remove(mr_range_map *map, uintptr_t key);

/* The value of the greatest key that is at most `key`, or NULL. */
void *mr_range_map_floor(const mr_range_map *map, uintptr_t key);

/* The value of the least key that is at least `key`, or NULL. */
void *mr_range_map_ceiling(const mr_range_map *map, uintptr_t key);

/* The same, and raises `key` to that key. */
void *mr_range_map_next(const mr_range_map *map, uintptr_t *key);

#endif
