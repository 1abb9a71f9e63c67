/* A growing array of pointers. All zero is an empty one. */
#ifndef MR_BASE_VECTOR_H
#define MR_BASE_VECTOR_H

#include <moorage/moorage.h>

typedef struct mr_vector {
    void **items;
    size_t count;
    size_t room;
} mr_vector;

/* Makes sure that `more` further items fit. */
moor_status mr_vector_reserve(mr_vector *vector, size_t more);
moor_status mr_vector_push(mr_vector *vector, void *item);

/* Needs room reserved beforehand. */
void mr_vector_insert(mr_vector *vector, size_t index, void *item);
void mr_vector_remove(mr_vector *vector, size_t index);
void mr_vector_destroy(mr_vector *vector);

#endif
