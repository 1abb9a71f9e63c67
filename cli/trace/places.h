/* Small numbers for a log's devices, kinds of memory and streams, in the order of first use. Calls
 * return false after a refusal. */
#ifndef CLI_TRACE_PLACES_H
#define CLI_TRACE_PLACES_H

#include "base/kind.h"
#include "trace/array.h"
#include "trace/index.h"

#define TRACE_MAX_STREAMS 65536
#define TRACE_MAX_DEVICES 64

/* The vendor's handles for its default streams; a null handle is the legacy stream too. */
#define TRACE_HANDLE_LEGACY 1
#define TRACE_HANDLE_PER_THREAD 2

/* A stream as a log names it. */
typedef struct trace_handle {
    trace_role role;
    uint64_t value;
    bool placed; /* whether `device` is known; otherwise it is the block's */
    int device;
    uint64_t thread; /* matters only with TRACE_HANDLE_PER_THREAD */
} trace_handle;

/* All zero is the start. The tables by device begin with TRACE_NO_DEVICE. */
typedef struct trace_places {
    trace_array places;
    trace_array streams;
    uint8_t known[TRACE_MAX_DEVICES + 1][MR_KINDS]; /* the place plus 1, or 0 */
    trace_index by_handle[TRACE_MAX_DEVICES + 1];
    trace_index by_thread[TRACE_MAX_DEVICES + 1];
    trace_index by_role;
} trace_places;

bool trace_number_place(trace_places *all, moor_kind kind, int device, uint8_t *place,
                        trace_report *report);

/* The stream of work on a block in `place`. */
bool trace_number_stream(trace_places *all, uint8_t place, const trace_handle *handle,
                         uint16_t *stream, trace_report *report);

/* False if it has no number yet. */
bool trace_find_stream(const trace_places *all, uint8_t place, const trace_handle *handle,
                       uint16_t *stream);

/* Gives the places and streams to `out`, and releases the rest. */
void trace_places_hand_over(trace_places *all, trace *out);

#endif
