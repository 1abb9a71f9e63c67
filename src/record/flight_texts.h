/* The names and stacks of a flight recording, each kept once. */
#ifndef MR_RECORD_FLIGHT_TEXTS_H
#define MR_RECORD_FLIGHT_TEXTS_H

#include "record/flight_format.h"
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

/* These give an index in the recording's words, or 0 once those are full. */
uint32_t mr_flight_name(mr_flight_texts *texts, mr_flight *flight, const char *name);
uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_python_frame *frames,
                         size_t count);
/* A stack whose one frame is that text. */
uint32_t mr_flight_bare_stack(mr_flight_texts *texts, mr_flight *flight, const char *frame);

#endif
