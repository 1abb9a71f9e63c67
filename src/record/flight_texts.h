/* The names and stacks of a flight recording, each kept once. */
#ifndef MR_RECORD_FLIGHT_TEXTS_H
#define MR_RECORD_FLIGHT_TEXTS_H

#include "record/native.h"
#include "record/python.h"

enum {
    MR_FLIGHT_KEYS = 1 << 17
};

/* All zero is an empty one. */
typedef struct mr_flight_texts {
    size_t count;
    struct {
        uint64_t key;
        uint32_t index;
    } known[MR_FLIGHT_KEYS];
} mr_flight_texts;

typedef struct mr_flight_frames {
    size_t native_count;
    size_t python_count;
    const char *thread; /* stands in for Python's frames where there are none, or is NULL */
    mr_native_frame native[MR_FLIGHT_NATIVE_FRAMES];
    mr_python_frame python[MR_FLIGHT_PYTHON_FRAMES];
} mr_flight_frames;

/* These give an index in the recording's words, or 0 once those are full. */
uint32_t mr_flight_name(mr_flight_texts *texts, mr_flight *flight, const char *name);
uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_flight_frames *frames);

#endif
