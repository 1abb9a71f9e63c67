/* Copies and fills between any pointers. A blocking one takes the NULL stream. */
#ifndef MR_COPY_COPY_H
#define MR_COPY_COPY_H

#include "copy/copier.h"
#include "pin/holds.h"

moor_status mr_copy(mr_copier *copier, const mr_holds *holds, const moor_transfer *transfers,
                    size_t count, moor_stream *stream, const moor_batch_options *options,
                    bool blocking);

moor_status mr_fill(mr_copier *copier, const mr_holds *holds, void *to, uint8_t byte, size_t size,
                    moor_stream *stream, bool blocking);

#endif
