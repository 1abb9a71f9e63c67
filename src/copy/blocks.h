/* Copies of rows that two indexes choose. One kernel finds and copies them where it reaches all
 * the memory. Otherwise they become batches. */
#ifndef MR_COPY_BLOCKS_H
#define MR_COPY_BLOCKS_H

#include "copy/copier.h"
#include "pin/holds.h"

/* Each word holds 1 + the position of a pair that was skipped, or 0. All zero is a start. */
typedef struct mr_skip_reports {
    unsigned on_host;
    mr_buffer *of_device[MR_MAX_DEVICES]; /* each is set once, atomically; the port destroys it */
} mr_skip_reports;

typedef struct mr_block_copy {
    const moor_plane *planes;
    size_t plane_count;
    moor_index to;
    moor_index from;
    size_t count;
    moor_stream *stream;
    moor_batch_options options;
} mr_block_copy;

moor_status mr_copy_blocks(mr_copier *copier, const mr_holds *holds, mr_skip_reports *reports,
                           const mr_block_copy *given);

/* Fails once for the pairs that have been skipped so far. */
moor_status mr_skip_reports_take(mr_skip_reports *reports);

#endif
