/* A context: the pools' commons, and what only the public calls need. */
#ifndef MR_CONTEXT_CONTEXT_H
#define MR_CONTEXT_CONTEXT_H

#include "base/kind.h"
#include "pool/heap.h"

struct moor_context {
    mr_commons commons;
    bool owns_backend;
    /* Guards the making of default pools, which are read without it. Outermost. */
    mr_mutex defaults_lock;
    moor_pool *defaults[MR_KINDS][MR_MAX_DEVICES + 1]; /* MOOR_NO_DEVICE first */
};

#endif
