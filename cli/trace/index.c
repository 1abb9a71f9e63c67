/* Linear probing, at most half full. Removal closes its gap, so churn leaves no tombstones. */
#include "trace/index.h"

#include <stdlib.h>

typedef struct trace_index_cell {
    uint64_t key;
    uint32_t value;
    bool used;
} cell;

static size_t home(const trace_index *index, uint64_t key)
{
    return (trace_mix(key) >> 32) & (index->capacity - 1);
}

/* The cell that holds `key`, or the empty one where it belongs. */
static cell *probe(const trace_index *index, uint64_t key)
{
    size_t at = home(index, key);
    while (index->cells[at].used && index->cells[at].key != key)
        at = (at + 1) & (index->capacity - 1);
    return &index->cells[at];
}

static bool grow(trace_index *index)
{
    trace_index larger = {.capacity = index->capacity != 0 ? 2 * index->capacity : 64,
                          .count = index->count};
    larger.cells = calloc(larger.capacity, sizeof *larger.cells);
    if (larger.cells == NULL)
        return false;
    for (size_t i = 0; i < index->capacity; i++) {
        if (index->cells[i].used)
            *probe(&larger, index->cells[i].key) = index->cells[i];
    }
    free(index->cells);
    *index = larger;
    return true;
}

void trace_index_destroy(trace_index *index)
{
    free(index->cells);
    *index = (trace_index){0};
}

uint32_t *trace_index_find(const trace_index *index, uint64_t key)
{
    if (index->count == 0)
        return NULL;
    cell *found = probe(index, key);
    return found->used ? &found->value : NULL;
}

bool trace_index_add(trace_index *index, uint64_t key, uint32_t value)
{
    if (2 * index->count >= index->capacity && !grow(index))
        return false;
    *probe(index, key) = (cell){.key = key, .value = value, .used = true};
    index->count++;
    return true;
}

void trace_index_remove(trace_index *index, uint64_t key)
{
    size_t mask = index->capacity - 1;
    size_t gap = (size_t)(probe(index, key) - index->cells);
    for (size_t at = (gap + 1) & mask; index->cells[at].used; at = (at + 1) & mask) {
        if (((at - home(index, index->cells[at].key)) & mask) >= ((at - gap) & mask)) {
            index->cells[gap] = index->cells[at];
            gap = at;
        }
    }
    index->cells[gap].used = false;
    index->count--;
}
