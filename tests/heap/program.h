/* A random application whose own ordering is correct, and no stronger than the contract asks:
 * every wait that it adds could hide one that the library left out. */
#ifndef TESTS_HEAP_PROGRAM_H
#define TESTS_HEAP_PROGRAM_H

#include "heap/fixture.h"

typedef struct program_options {
    world_options world;
    uint64_t seed;
    size_t lanes;   /* up to PROGRAM_LANES */
    size_t largest; /* block */
    bool spills;
    bool roomy; /* no allocation may fail */
    bool captures;
    bool stalls;
    bool addresses;
    bool faults;   /* of the driver */
    size_t rounds; /* further ones, each of which begins with few blocks live */
} program_options;

enum {
    PROGRAM_LANES = 7
};

/* Draws all that the seed decides, for a pool of that kind and policy. */
program_options program_draw(uint64_t seed, moor_kind kind, moor_policy policy);

/* Runs on the open world, and ends with every block freed, every graph destroyed and every stall
 * lifted. Work is still queued. */
void program_run(const program_options *options);

#endif
