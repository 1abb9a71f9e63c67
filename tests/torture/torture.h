/* A seeded program that does everything at once, from several threads: blocks of ever-changing
 * sizes in all kinds of pool, on streams that come and go, with limits, trims, graphs, sleep,
 * spilling, registration and a peer. Each block is written after its allocation and checked before
 * its free. It runs on the model and on a GPU, and aborts at the first call that gives what it must
 * not. */
#ifndef TESTS_TORTURE_TORTURE_H
#define TESTS_TORTURE_TORTURE_H

#include <moorage/moorage.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct torture_lane {
    int device;
    void *native;
} torture_lane;

/* What the application does with its vendor's own calls. Whoever provides it judges the checks. */
typedef struct torture_machine {
    void *(*stream_create)(int device);
    void (*stream_destroy)(torture_lane lane);
    void (*follow)(torture_lane waiter, torture_lane leader);
    /* Sizes are multiples of 4. */
    void (*write)(torture_lane lane, void *pointer, size_t size, uint32_t tag);
    void (*check)(torture_lane lane, void *pointer, size_t size, uint32_t tag);
    void (*capture_begin)(torture_lane lane);
    /* Ends the capture, launches the graph twice on `target`, and destroys it. */
    void (*replay)(torture_lane lane, torture_lane target);
    /* Holds the lane up, or arranges for a call of the driver to fail for lack of memory. */
    void (*disturb)(torture_lane lane, uint64_t random);
} torture_machine;

typedef struct torture_options {
    const torture_machine *machine;
    moor_context *context;
    int devices; /* 1 or 2 */
    bool graphs;
    bool sleeps;
    bool spills;
} torture_options;

typedef struct torture_counts {
    uint64_t operations; /* calls of the library */
    uint64_t refused;    /* for lack of memory */
    uint64_t graphs;
    uint64_t sleeps;
    uint64_t spills; /* blocks that had pages in RAM */
    uint64_t registrations;
} torture_counts;

typedef struct torture torture;

torture *torture_begin(const torture_options *options);

/* Starts threads that make about so many calls in all, free their blocks and end. */
void torture_round(torture *test, uint64_t seed, uint64_t operations, torture_counts *counts);

/* Expects that trims leave nothing but the fixed pool. The context may be closed afterwards. */
void torture_end(torture *test);

#ifdef __cplusplus
}
#endif
#endif
