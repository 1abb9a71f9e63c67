/* A hash table from 64-bit keys to small numbers. */
#ifndef CLI_TRACE_INDEX_H
#define CLI_TRACE_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pointers differ mostly in their middle bits, so every bit has to reach every other. No two keys
 * give the same result. */
static inline uint64_t trace_mix(uint64_t key)
{
    key = (key ^ key >> 32) * 0x9e3779b97f4a7c15U;
    return (key ^ key >> 32) * 0x9e3779b97f4a7c15U;
}

/* All zero is an empty table. */
typedef struct trace_index {
    struct trace_index_cell *cells;
    size_t capacity;
    size_t count;
} trace_index;

void trace_index_destroy(trace_index *index);

/* NULL if absent. Valid until the table next changes. */
uint32_t *trace_index_find(const trace_index *index, uint64_t key);

/* `key` is absent. False if memory ran out. */
bool trace_index_add(trace_index *index, uint64_t key, uint32_t value);

/* `key` is present. */
void trace_index_remove(trace_index *index, uint64_t key);

#endif
