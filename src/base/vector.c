#include "base/vector.h"

#include "base/meta.h"
#include "base/status.h"
#include "base/util.h"

#include <string.h>

moor_status mr_vector_reserve(mr_vector *vector, size_t more)
{
    if (vector->count + more <= vector->room)
        return MOOR_OK;
    size_t room = mr_max(2 * (vector->count + more), 8);
    void **items = mr_meta_alloc(room * sizeof(void *));
    if (items == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (vector->count != 0)
        memcpy(items, vector->items, vector->count * sizeof(void *));
    mr_meta_free(vector->items);
    vector->items = items;
    vector->room = room;
    return MOOR_OK;
}

moor_status mr_vector_push(mr_vector *vector, void *item)
{
    MR_TRY(mr_vector_reserve(vector, 1));
    vector->items[vector->count++] = item;
    return MOOR_OK;
}

void mr_vector_insert(mr_vector *vector, size_t index, void *item)
{
    memmove(vector->items + index + 1, vector->items + index,
            (vector->count++ - index) * sizeof(void *));
    vector->items[index] = item;
}

void mr_vector_remove(mr_vector *vector, size_t index)
{
    memmove(vector->items + index, vector->items + index + 1,
            (--vector->count - index) * sizeof(void *));
}

void mr_vector_destroy(mr_vector *vector)
{
    mr_meta_free(vector->items);
    *vector = (mr_vector){0};
}
