/* The driver serves these calls, and the preload only follows them, so that the memory counts for
 * the library that created it. The driver frees it with its last handle or mapping.
 *
 * Another thread may be given a handle's value or an address as soon as the driver has it back. So
 * a reference leaves its tree before that call, and returns if the call fails. */
#include "preload/cuda/created.h"

#include "preload/core/callers.h"
#include "preload/cuda/cache.h"

#include <search.h>
#include <stdlib.h>

typedef struct allocation {
    atomic_size_t references;
    moor_client *client;
    int device;
    size_t size;
    uint64_t id;
} allocation;

typedef struct range {
    uint64_t first;
    uint64_t last;
} range;

/* A mapping, or one reference to a handle, whose range is its value alone. */
typedef struct reference {
    range range;
    allocation *target;
    struct reference *next; /* among those that were taken together */
} reference;

/* Guards both trees, and is never held across a call of the driver or of Moorage. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *handles;
static void *mappings;

static void forget_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    handles = mappings = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, forget_in_child);
}

static int by_range(const void *left, const void *right)
{
    const range *a = left;
    const range *b = right;
    return (a->first > b->last) - (a->last < b->first);
}

/* The references to one handle have the same range. */
static int by_identity(const void *left, const void *right)
{
    int order = by_range(left, right);
    uintptr_t a = (uintptr_t)left;
    uintptr_t b = (uintptr_t)right;
    return order != 0 ? order : (a > b) - (a < b);
}

static void let_go(allocation *target)
{
    if (--target->references != 0)
        return;
    (void)moor_client_remove_foreign(target->client, target->device, target->size, target->id);
    free(target);
}

static void drop(reference *list)
{
    for (reference *next; list != NULL; list = next) {
        next = list->next;
        let_go(list->target);
        free(list);
    }
}

/* Without memory for an entry, the allocation stops counting early, and never late. */
static void put(void **tree, reference *list)
{
    for (reference *next; list != NULL; list = next) {
        next = list->next;
        list->next = NULL;
        (void)pthread_mutex_lock(&lock);
        bool entered = tsearch(list, tree, by_identity) != NULL;
        (void)pthread_mutex_unlock(&lock);
        if (!entered)
            drop(list);
    }
}

/* Takes out one of the references that overlap `wanted`, or all of them. */
static reference *take(void **tree, range wanted, bool all)
{
    reference *list = NULL;
    (void)pthread_mutex_lock(&lock);
    for (reference **node; (all || list == NULL) && (node = tfind(&wanted, tree, by_range));) {
        (*node)->next = list;
        list = *node;
        (void)tdelete(list, tree, by_identity);
    }
    (void)pthread_mutex_unlock(&lock);
    return list;
}

/* What `key` refers to, with one more reference counted, or NULL. */
static allocation *hold(void *const *tree, uint64_t key)
{
    (void)pthread_mutex_lock(&lock);
    reference **node = tfind(&(range){key, key}, tree, by_range);
    allocation *target = node != NULL ? (*node)->target : NULL;
    if (target != NULL)
        target->references++;
    (void)pthread_mutex_unlock(&lock);
    return target;
}

/* Enters a reference that has been counted. `target` may be NULL. */
static void refer(void **tree, range where, allocation *target)
{
    reference *fresh = target != NULL ? malloc(sizeof *fresh) : NULL;
    if (fresh != NULL) {
        *fresh = (reference){where, target, NULL};
        put(tree, fresh);
    } else if (target != NULL) {
        let_go(target);
    }
}

static mr_cu_result settle(void **tree, reference *taken, mr_cu_result result)
{
    if (result == MR_CU_SUCCESS)
        drop(taken);
    else
        put(tree, taken);
    return result;
}

/* NULL if the memory does not count. */
static moor_client *client_of(const struct mr_cu_location *place, const void *caller)
{
    moor_context *context;
    if (place->type != MR_CU_ON_DEVICE || pre_vendor_obstacle(&pre_cuda) != NULL ||
        moor_context_default(&context) != MOOR_OK)
        return NULL;
    return pre_caller_client(context, caller);
}

/* NULL if it cannot be counted. */
static allocation *count(moor_client *client, int device, size_t size)
{
    allocation *fresh = malloc(sizeof *fresh);
    if (fresh == NULL)
        return NULL;
    *fresh = (allocation){1, client, device, size, 0};
    if (moor_client_add_foreign(client, device, size, &fresh->id) == MOOR_OK)
        return fresh;
    free(fresh);
    return NULL;
}

mr_cu_result cuMemCreate(mr_cu_page *page, size_t size, const mr_cu_page_properties *properties,
                         unsigned long long flags)
{
    mr_cu_result result = PRE_RETRYING(DRIVER(cuMemCreate)(page, size, properties, flags));
    if (result != MR_CU_SUCCESS && result != MR_CU_OUT_OF_MEMORY)
        return result;
    const struct mr_cu_location *place = &properties->location;
    moor_client *client = client_of(place, PRE_CALLER);
    pre_caller_now = PRE_CALLER;
    if (result == MR_CU_SUCCESS) {
        range where = {*page, *page};
        /* Any that are here were released by a call that bypassed the preload. */
        drop(take(&handles, where, true));
        refer(&handles, where, client != NULL ? count(client, place->id, size) : NULL);
    } else if (client != NULL) {
        (void)moor_client_fail_foreign(client, place->id, size);
    }
    pre_caller_now = NULL;
    return result;
}

void pre_created_retained(mr_cu_page page, mr_cu_address address)
{
    refer(&handles, (range){page, page}, hold(&mappings, address));
}

mr_cu_result cuMemRelease(mr_cu_page page)
{
    reference *taken = take(&handles, (range){page, page}, false);
    return settle(&handles, taken, DRIVER(cuMemRelease)(page));
}

mr_cu_result cuMemMap(mr_cu_address start, size_t size, size_t offset, mr_cu_page page,
                      unsigned long long flags)
{
    mr_cu_result result = DRIVER(cuMemMap)(start, size, offset, page, flags);
    if (result != MR_CU_SUCCESS || size == 0)
        return result;
    range where = {start, start + size - 1};
    /* Likewise, any that are here have been unmapped. */
    drop(take(&mappings, where, true));
    refer(&mappings, where, hold(&handles, page));
    return result;
}

/* One call may unmap several neighbouring mappings. */
mr_cu_result cuMemUnmap(mr_cu_address start, size_t size)
{
    reference *taken =
        start + size > start ? take(&mappings, (range){start, start + size - 1}, true) : NULL;
    return settle(&mappings, taken, DRIVER(cuMemUnmap)(start, size));
}
