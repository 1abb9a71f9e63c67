/* The work that an application would queue on its blocks of device memory, so that the model can
 * judge their reuse: a write after the allocation, and a check at each use and before the free. */
#ifndef CLI_REPLAY_KERNELS_H
#define CLI_REPLAY_KERNELS_H

#include "replay/handles.h"

typedef struct replay_block {
    void *pointer; /* NULL while the slot is empty, or if its allocation failed */
    const trace_event *allocation;
    uint64_t tag; /* 0: its kernels touch nothing, and only take their time on the stream */
    bool shared;  /* a further stream has used it */
} replay_block;

/* `block` has its tag. */
moor_status replay_queue_write(mr_sim *sim, const replay_handles *handles,
                               const replay_block *block);
moor_status replay_queue_use(mr_sim *sim, const replay_handles *handles, replay_block *block,
                             uint16_t stream);
moor_status replay_queue_last(mr_sim *sim, const replay_handles *handles, const replay_block *block,
                              uint16_t stream);

#endif
