/* What a heap asks of its policy, and the request that it hands over. src/policy has the answers.
 */
#ifndef MR_HEAP_POLICY_H
#define MR_HEAP_POLICY_H

#include "heap/arena.h"

typedef enum mr_effort {
    MR_EASY, /* favour speed, and the overlap of streams */
    MR_HARD, /* the alternative is failure */
} mr_effort;

/* What may wait, so that an allocation can have memory which other streams have used. */
typedef enum mr_wait_mode {
    MR_NO_WAIT, /* nothing, until the allocation would fail */
    MR_HOST_WAITS,
    MR_STREAM_WAITS,
} mr_wait_mode;

/* No public status: an attempt needs something done without the heap lock, and then to be made
 * again. */
#define MR_RETRY ((moor_status)100)

/* One allocation on its way through the slow path. */
typedef struct mr_request {
    moor_pool *pool;
    moor_stream *stream; /* as given to this call */
    mr_arena *arena;     /* that is to receive memory; of another stream only for an address */
    mr_zone *zone;
    size_t asked;
    size_t padded; /* all that work may touch */
    size_t size;   /* rounded */
    size_t alignment;
    mr_effort effort;
    mr_wait_mode waits;
    unsigned source_waits;
    mr_sync_point awaits; /* after MR_RETRY, unless its stream is NULL; referenced */
    bool wants_to_map;    /* after MR_RETRY */
    bool may_map;         /* see mr_heap_await_mapping */
    bool placed;          /* it may take a free range whatever `defers` and `hits_from` say */
    bool keeps_mappings;  /* its place is to take no address from a page */
    bool spills;          /* all else has failed, and it goes to the spill zone */
    bool in_ram;          /* it `spills` from the start, to the zone that has only RAM */
    bool samples;         /* see mr_scan_for_miss */
    bool tentative;
    bool own_pages;
    bool scrubbed;       /* and they are zeroed, so only memory that no work uses will do */
    bool source_refused; /* the last failure was the source's, not the limit's */
    uintptr_t chosen;    /* where the policy wants it, or 0 */
    uintptr_t own_space; /* where the pages begin that growth has set aside for it */
    size_t stale;        /* bytes from there that may not be zero */
    uintptr_t block;     /* the result */
} mr_request;

typedef enum mr_returns {
    MR_RETURN_OWN,  /* those that this thread removed, so that it does not wait for others' */
    MR_RETURN_LEFT, /* and those that were left because the device was stuck */
    MR_RETURN_ALL,  /* every one, however long it takes */
} mr_returns;

/* How a pool gets and returns physical memory. The heap knows a policy by this table alone. */
typedef struct mr_policy {
    moor_policy id;       /* only reported */
    bool maps_pages;      /* it maps pages at addresses of its own, so free ones can move; if
                           * not, each space is one allocation of the source */
    bool one_region;      /* it has all its memory from the start, and every arena a view of that;
                           * `start` sets the heap's `first_view` */
    size_t fit[MR_ZONES]; /* each zone's `ordered_from`; see range.h */
    size_t state_size;    /* of the heap's `policy_state`, which begins as zeros */

    /* Readies a new heap. No lock is held. */
    moor_status (*start)(struct mr_heap *heap, const moor_pool_options *options);

    /* The next four run under the heap lock. */

    /* Adds free range to the request's zone. MOOR_OK means that it is worth searching again. */
    moor_status (*grow)(mr_request *request);
    /* Tries to make the request's size at `address` one free range of `space`, or of the request's
     * view of it, and sets the request's arena and zone to match. */
    moor_status (*uncover)(mr_request *request, mr_space *space, uintptr_t address);
    /* Gives all of a space's memory back, when no work is queued. */
    moor_status (*dismantle)(struct mr_heap *heap, mr_space *space);
    /* Gives a page that has been claimed back to the source; NULL if that is never done. */
    moor_status (*release)(struct mr_heap *heap, mr_page *page);

    /* The rest may be NULL. Only the first two run under the heap lock. */

    /* Comes before the search of a zone in which the policy has set `hits_from`. */
    void (*rearrange)(mr_request *request);
    /* Whether the request would fit if nothing were live, in place of the limit's answer. */
    bool (*could_fit)(const mr_request *request);
    /* Finishes the releases that could not be made under the lock. */
    moor_status (*flush)(struct mr_heap *heap, mr_returns which);
    /* For a policy that picks each address itself, which the heap must then give: sets room aside
     * at `wanted` if that is free, else (unless `required`) anywhere. */
    moor_status (*claim)(const mr_request *request, uintptr_t wanted, bool required,
                         uintptr_t *address);
    /* Undoes that, once no live block is there. Needs no memory. */
    void (*unclaim)(struct mr_heap *heap, uintptr_t address);
    /* Frees what its state points to, whether or not `start` succeeded. */
    void (*stop)(struct mr_heap *heap);
} mr_policy;

#endif
