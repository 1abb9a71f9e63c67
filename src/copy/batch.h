/* Collects a call's copies of pinned and device memory, and queues them in groups: as tables for
 * the gather kernel, or as lists for the driver. */
#ifndef MR_COPY_BATCH_H
#define MR_COPY_BATCH_H

#include "copy/job.h"
#include "copy/windows.h"

/* The driver prepares a whole list before it starts on any of it. Lists of 128 came out up to
 * seven times faster than one long one. */
#define MR_LIST_LENGTH 128

typedef struct mr_copy_list {
    mr_route route;
    size_t count;
    moor_transfer items[MR_LIST_LENGTH];
} mr_copy_list;

typedef struct mr_copy_table {
    mr_buffer *buffer;
    size_t count;
    size_t room; /* when to think of launching it; 0 with no buffer */
    size_t launches;
    mr_event ends[2]; /* of the last launch and of the one before; only polled */
    size_t below;     /* the kernel takes transfers under this size */
    unsigned width;
} mr_copy_table;

typedef struct mr_batch {
    mr_job *job;
    size_t count; /* of the transfers that the caller gave */
    bool kernel_demanded;
    bool quick_lists;   /* the driver may be used, and takes them quickly on this stream */
    mr_copy_port *port; /* set once the kernel is ready */
    mr_windows to;
    mr_windows from;
    mr_copy_table tables[2]; /* across the link, and within the device */
    mr_copy_list lists[3];   /* by direction */
} mr_batch;

/* The size under which the kernel takes one of `count` transfers, and the width that it runs at,
 * across the link or `within` a device. */
size_t mr_batch_kernel_below(const moor_batch_options *options, size_t count, bool within);
unsigned mr_batch_width(const moor_batch_options *options, bool within);

/* Pair with mr_batch_close. */
void mr_batch_open(mr_batch *batch, mr_job *job, const moor_batch_options *options, size_t count);

/* Does now what the first use of the kernel would. */
moor_status mr_batch_warm_up(mr_batch *batch);

/* Adds a transfer that lies within the present stretches of the job's sides. */
moor_status mr_batch_add(mr_batch *batch, mr_direction direction, moor_transfer transfer);

/* Adds transfers for as long as earlier ones have settled all about them. Returns how many. */
size_t mr_batch_add_known(mr_batch *batch, const moor_transfer *transfers, size_t count);

/* Queues what is left or, after a failure, drops it. Returns the first failure. */
moor_status mr_batch_close(mr_batch *batch, moor_status status);

#endif
