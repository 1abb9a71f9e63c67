/* The native frames of a call that the preload serves. libc unwinds the stack, and whoever reads
 * the recording looks up the names, so the program never opens a symbol table. */
#ifndef MR_RECORD_NATIVE_H
#define MR_RECORD_NATIVE_H

#include "record/flight_format.h"

typedef struct mr_native_frame {
    const char *object; /* its path, "" for the program, or NULL for generated code */
    uint64_t fingerprint;
    uint64_t address; /* within the call instruction, as the object's file counts */
    uint64_t key;     /* equal for two frames that have the same text */
} mr_native_frame;

/* Looks for the preload. Call it first. It may load libc's unwinder, so hold no lock. */
void mr_native_find(void);

/* Where the thread's call of the driver will return to, or NULL if the preload serves none. */
const void *mr_native_caller(void);

/* Whether a request of this size may unwind the stack, which takes microseconds. Each power of two
 * has an allowance of its own, so that a flood of small blocks leaves the large ones theirs. */
bool mr_native_may_unwind(uint64_t size, uint64_t nanoseconds);

/* From `caller` outwards; without `unwind`, only that one. They are valid until the call ends. */
size_t mr_native_frames(const void *caller, bool unwind,
                        mr_native_frame frames[MR_FLIGHT_NATIVE_FRAMES]);

/* In the form of MR_FLIGHT_NATIVE. */
void mr_native_describe(const mr_native_frame *frame, char text[MR_FLIGHT_FRAME_SIZE]);

#endif
