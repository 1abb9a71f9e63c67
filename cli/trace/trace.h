/* Allocation traces in memory, in a form that can be replayed with two array lookups an event.
 *
 * A loaded trace is consistent whatever the file held: each allocation goes to an empty slot, each
 * free names a full one, and no size is 0. Slots may still be full after the last event.
 */
#ifndef CLI_TRACE_TRACE_H
#define CLI_TRACE_TRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum trace_action {
    TRACE_ALLOCATE = 0,
    TRACE_FREE = 1
} trace_action;

typedef struct trace_event {
    uint64_t size;   /* as allocated, in a free too */
    uint32_t slot;   /* below slot_count; used again after the block's free */
    uint16_t stream; /* below stream_count; 0 is the legacy default stream */
    uint8_t action;  /* a trace_action */
} trace_event;

#define TRACE_MAX_WARNINGS 8

/* One line without its newline. It begins with the file's name. */
typedef struct trace_message {
    char text[512];
} trace_message;

typedef struct trace {
    trace_event *events;
    size_t event_count;
    uint32_t slot_count;   /* the most blocks live at once */
    uint32_t stream_count; /* stream 0 counts even if no event uses it */
    uint64_t peak_live_bytes;
    /* What was left out or repaired: one warning for each kind, with its count and first line. */
    size_t warning_count;
    trace_message warnings[TRACE_MAX_WARNINGS];
} trace;

/* Reads a file or pipe, plain or gzipped, in any known format; "-" is standard input. On failure
 * `error` names the cause and, where there is one, the line, and there is nothing to destroy. */
bool trace_load(const char *path, trace *out, trace_message *error);

void trace_destroy(trace *loaded);

#ifdef __cplusplus
}
#endif
#endif
