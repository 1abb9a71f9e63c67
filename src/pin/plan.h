/* How a pool wants its RAM: moor_host_options, checked and resolved. */
#ifndef MR_PIN_PLAN_H
#define MR_PIN_PLAN_H

#include "pin/numa.h"
#include "pin/pin_table.h"

#include <moorage/host.h>

/* Sums over a plan's memory, updated atomically. */
typedef struct mr_pin_totals {
    size_t locked;
    size_t misplaced;
    uint64_t failures;
} mr_pin_totals;

typedef struct mr_plan {
    mr_pins *pins;
    moor_host_options options; /* with no default left in `huge_pages` */
    size_t page;               /* the unit of mappings */
    bool reserved;             /* huge pages */
    bool shareable;            /* each mapping is of a sealed file */
    int node;                  /* to bind to, or MR_NO_NODE */
    bool lost;                 /* a node is wanted, and nothing tells which */
    mr_pin_totals totals;
} mr_plan;

/* `options` may be NULL. `device` is the pool's, and `huge_pages` the context's default. */
moor_status mr_plan_init(mr_plan *plan, mr_pins *pins, const moor_host_options *options, int device,
                         moor_huge_pages huge_pages);

static inline bool mr_plan_has(const mr_plan *plan, uint64_t flags)
{
    return (plan->options.flags & flags) != 0;
}

#endif
