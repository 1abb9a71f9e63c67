/* Next fit in a singly linked list that loses no item. A search of a long list begins where the
 * last one ended, so bounded searches come to every item in turn. A short list is searched whole,
 * from its first item. */
#ifndef MR_BASE_ROVER_H
#define MR_BASE_ROVER_H

#include "base/util.h"

/* The longest list that counts as short, and the most items that one search tries. */
#define MR_FEW 32

typedef struct mr_search {
    void *first;
    size_t count;
    size_t next_offset; /* of the pointer to the next item */
    bool (*accept)(void *item, void *user);
    void *user;
} mr_search;

/* The first item that is accepted, or NULL. `*rover` begins as NULL. */
void *mr_rover_find(void **rover, mr_search search);

#endif
