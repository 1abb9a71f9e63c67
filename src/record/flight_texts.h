/* The names and stacks of a flight recording, each kept once. */
#ifndef MR_RECORD_FLIGHT_TEXTS_H
#define MR_RECORD_FLIGHT_TEXTS_H

#include "record/native.h"
#include "record/python.h"

enum {
    MR_FLIGHT_KEYS = 1 << 17,
    MR_FLIGHT_RECENT_SETS = 1 << 10,
    MR_FLIGHT_RECENT_WAYS = 4,
    MR_FLIGHT_THREAD_SIZE = 24
};

typedef struct mr_flight_cell {
    uint64_t key;
    uint32_t index;
} mr_flight_cell;

/* All zero is an empty one. */
typedef struct mr_flight_texts {
    size_t count;
    mr_flight_cell known[MR_FLIGHT_KEYS];
    /* A cache of stacks, by a key that is quick to make but does not last. A set is a cache line,
     * with its newest cell first. */
    _Alignas(64) mr_flight_cell recent[MR_FLIGHT_RECENT_SETS][MR_FLIGHT_RECENT_WAYS];
} mr_flight_texts;

typedef struct mr_flight_frames {
    size_t native_count;
    /* NULL without Python. Else MR_FLIGHT_THREAD_SIZE bytes, with the text that stands in for
     * Python's frames where there are none. */
    const char *thread;
    const char *python; /* from mr_python_stack */
    mr_native_frame native[MR_FLIGHT_NATIVE_FRAMES];
} mr_flight_frames;

/* These give an index in the recording's words, or 0 once those are full. */
uint32_t mr_flight_name(mr_flight_texts *texts, mr_flight *flight, const char *name);
uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_flight_frames *frames);

#endif
