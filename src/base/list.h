/* An intrusive, doubly linked list in the order of addition. All zero is an empty list, and a link
 * that is in none. */
#ifndef MR_BASE_LIST_H
#define MR_BASE_LIST_H

#include "base/util.h"

typedef struct mr_link {
    struct mr_link *older;
    struct mr_link *newer;
} mr_link;

typedef struct mr_list {
    mr_link *oldest;
    mr_link *newest;
} mr_list;

static inline void mr_list_append(mr_list *list, mr_link *link)
{
    *link = (mr_link){.older = list->newest};
    *(link->older != NULL ? &link->older->newer : &list->oldest) = link;
    list->newest = link;
}

static inline void mr_list_remove(mr_list *list, mr_link *link)
{
    *(link->older != NULL ? &link->older->newer : &list->oldest) = link->newer;
    *(link->newer != NULL ? &link->newer->older : &list->newest) = link->older;
    *link = (mr_link){0};
}

/* For a link that is in no other list. */
static inline bool mr_list_has(const mr_list *list, const mr_link *link)
{
    return link->older != NULL || list->oldest == link;
}

#endif
