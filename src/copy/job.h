/* One call that copies or fills: its stream, and its two sides. */
#ifndef MR_COPY_JOB_H
#define MR_COPY_JOB_H

#include "base/status.h"
#include "copy/copier.h"
#include "copy/side.h"

typedef enum mr_capturing {
    MR_CAPTURING_UNASKED,
    MR_CAPTURING_NO,
    MR_CAPTURING_YES,
} mr_capturing;

typedef struct mr_job {
    mr_copier *copier;
    mr_backend *backend;
    moor_stream *argument;
    moor_stream *stream; /* the argument, entered when first needed */
    void *native;
    /* The stream's, and open. MOOR_NO_DEVICE if nothing says, and then nothing is queued. */
    int device;
    uint64_t undrained; /* devices on which the host must wait for `native` before it copies */
    bool blocking;      /* so it ends with no use to declare */
    mr_capturing capturing;
    mr_side to;
    mr_side from;
} mr_job;

/* Pair with mr_job_close, whatever happens in between. */
void mr_job_open(mr_job *job, mr_copier *copier, const mr_holds *holds, moor_stream *argument,
                 bool blocking);

/* Checks the stream and finds its device. In a fill, `from` is `to`. */
moor_status mr_job_place(mr_job *job, const moor_transfer *transfers, size_t count);

/* Waits if the job is blocking. Returns the first failure. */
moor_status mr_job_close(mr_job *job, moor_status status);

/* Puts the number of a transfer before the message, if it is one of several. */
moor_status mr_job_blame(moor_status status, size_t index, size_t count);

moor_status mr_job_capturing(mr_job *job, bool *capturing);

/* Waits for the work that was queued before the call. */
moor_status mr_job_drain(mr_job *job);

/* Checks that the stream may work on the side's device memory. */
moor_status mr_job_check_device(const mr_job *job, const mr_side *side);

/* Checks all the stretches of a side's present transfer, and seeks its start again. `queued` says
 * that the stream is to do the work. */
moor_status mr_job_check_side(mr_job *job, mr_side *side, uintptr_t address, size_t size,
                              bool queued);

/* Declares that the stream uses the side's present block. */
moor_status mr_job_declare(mr_job *job, mr_side *side);

#endif
