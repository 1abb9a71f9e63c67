/* Allocation traces in memory, in a form that can be replayed with two array lookups an event.
 *
 * A loaded trace is consistent whatever the file held: each allocation goes to an empty slot, each
 * free or use names a full one, and no size is 0. Slots may still be full after the last event.
 *
 * What is rare or only for people lies in arrays beside the events. Those with a `before` field are
 * sorted by it: the entry happened just before events[before], or at the end if that is
 * event_count.
 */
#ifndef CLI_TRACE_TRACE_H
#define CLI_TRACE_TRACE_H

#include <moorage/moorage.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum trace_origin {
    TRACE_FROM_RMM,
    TRACE_FROM_MOORAGE,
    TRACE_FROM_PYTORCH,
    TRACE_FROM_MINIMALLOC,
    TRACE_FROM_PROFILER
} trace_origin;

/* For people, such as "PyTorch snapshot". */
const char *trace_origin_name(trace_origin origin);

typedef enum trace_action {
    TRACE_ALLOCATE = 0,
    TRACE_FREE = 1
} trace_action;

typedef struct trace_event {
    uint64_t size;   /* as allocated, in a free too */
    uint32_t slot;   /* below slot_count; used again after the block's free */
    uint16_t stream; /* below stream_count; 0 is the legacy default stream of the block's device */
    uint8_t action;  /* a trace_action */
    uint8_t place;   /* below place_count */
} trace_event;

#define TRACE_NO_DEVICE (-1)
#define TRACE_MAX_PLACES 255

/* One kind of memory of one device. A format that says nothing has device memory of device 0. */
typedef struct trace_place {
    moor_kind kind;
    int device;
    uint64_t peak_live_bytes;
    uint64_t fatal_bytes; /* the most that was live at a fatal failure, plus its size; or 0 */
    bool partial;         /* the trace lacks the start or the end of the run, or a part between */
    bool has_peak;        /* though partial, it has the peak of the whole run */
} trace_place;

typedef enum trace_role {
    TRACE_STREAM_ORDINARY,
    TRACE_STREAM_IDLE,   /* stands for MOOR_STREAM_IDLE */
    TRACE_STREAM_UNKNOWN /* stands for MOOR_STREAM_UNKNOWN */
} trace_role;

typedef struct trace_stream {
    trace_role role;
    int device; /* of an ordinary stream other than number 0 */
} trace_stream;

typedef struct trace_block {
    uint64_t address; /* in the traced program; 0 if the format has none */
    uint64_t spilled; /* its bytes that went to RAM when it was allocated */
    uint32_t name;    /* in `strings` */
    uint32_t stack;   /* in `strings`: a line for each frame, innermost first */
    /* Of a block from before the history: the quarter of the run, from 0 to 3, in which it was
     * allocated. Else 0, as it is if that is unknown. */
    uint8_t quarter;
} trace_block;

/* Work on a further stream uses a live block. */
typedef struct trace_use {
    uint32_t before;
    uint32_t slot;
    uint16_t stream;
} trace_use;

/* The traced allocator took a range from the driver, or gave it back. */
typedef struct trace_segment {
    uint64_t address;
    uint64_t size;
    uint64_t reserved; /* all that it holds in this place afterwards */
    uint32_t before;
    uint8_t place;
    bool released;
} trace_segment;

typedef enum trace_outcome {
    TRACE_SURVIVED,
    TRACE_DOUBTFUL, /* the program allocated on, but never made up for the request */
    TRACE_FATAL     /* it did not get going again */
} trace_outcome;

/* The traced program asked for memory and got none. */
typedef struct trace_failure {
    uint64_t size;
    uint64_t device_free; /* what the driver had left; 0 if unknown */
    uint32_t before;
    uint32_t stack;  /* in `strings` */
    uint32_t name;   /* likewise */
    uint16_t stream; /* 0 if no earlier event has its stream */
    uint8_t place;
    trace_outcome outcome;
} trace_failure;

#define TRACE_MAX_WARNINGS 15

/* One line without its newline. It begins with the file's name. */
typedef struct trace_message {
    char text[768];
} trace_message;

typedef struct trace {
    trace_origin origin;
    trace_event *events;
    size_t event_count;
    /* The first so many events allocate what was alive before the history began. */
    size_t earlier_count;
    uint32_t slot_count;      /* the most blocks live at once */
    uint64_t peak_live_bytes; /* of all places together */
    uint64_t fatal_bytes;     /* likewise */
    trace_place *places;
    uint32_t place_count;
    trace_stream *streams;
    uint32_t stream_count; /* stream 0 counts even if no event uses it */
    trace_use *uses;
    size_t use_count;
    trace_failure *failures;
    size_t failure_count;

    /* From here to the warnings, a lean trace has nothing. */
    trace_block *blocks; /* one for each allocation, in their order */
    size_t block_count;
    /* For each event, nanoseconds since the first; never falling. NULL if the file has no times. */
    uint64_t *times;
    /* No two are equal, and number 0 is "". Valid UTF-8, with no control character but the line
     * ends between frames; otherwise they are whatever the file said. */
    char **strings;
    uint32_t string_count;
    trace_segment *segments; /* none if the trace does not show them */
    size_t segment_count;

    /* What was left out or repaired: one warning for each kind, with its count and first line. */
    size_t warning_count;
    trace_message warnings[TRACE_MAX_WARNINGS];
} trace;

typedef struct trace_options {
    bool lean;  /* keep only what a replay needs */
    FILE *file; /* read this, and use the path only in messages; it is left open */
    /* Called for every 64 KiB of the file. `total` is 0 for a pipe. */
    void (*progress)(void *user, uint64_t done, uint64_t total);
    void *user;
} trace_options;

/* Reads a file or pipe, plain or gzipped, in any known format; "-" is standard input. On failure
 * `error` names the cause and, where there is one, the line, and there is nothing to destroy. */
bool trace_load(const char *path, trace *out, trace_message *error);
bool trace_load_with(const char *path, const trace_options *options, trace *out,
                     trace_message *error);

void trace_destroy(trace *loaded);

#ifdef __cplusplus
}
#endif
#endif
