/* A flight recording: a process's latest events, and the blocks that were live before those. It is
 * a sparse memfd of a fixed size that `moorage run --report` holds too, so it is bounded however
 * long the process runs, and is whole however that ends. Both sides are of one version of Moorage.
 */
#ifndef MR_RECORD_FLIGHT_FORMAT_H
#define MR_RECORD_FLIGHT_FORMAT_H

#include "base/util.h"
#include "record/format.h"

#include <link.h>

/* Changes with the layout or its meaning. */
#define MR_FLIGHT_MAGIC 0x32796c66726f6f6dU

enum {
    MR_FLIGHT_EVENTS = 1 << 17,
    MR_FLIGHT_EARLIER = 1 << 20,
    MR_FLIGHT_WORDS = 1 << 21, /* of 4 bytes, for names and stacks */
    MR_FLIGHT_PYTHON_FRAMES = 32,
    MR_FLIGHT_NATIVE_FRAMES = 24,
    MR_FLIGHT_FRAMES = MR_FLIGHT_NATIVE_FRAMES + MR_FLIGHT_PYTHON_FRAMES,
    MR_FLIGHT_FRAME_SIZE = 600
};

/* Begins the text of a native frame. Its address in its object's file and that object's fingerprint
 * follow in hexadecimal, each with a space after it, and then the object's path. */
#define MR_FLIGHT_NATIVE '\1'

static inline uint64_t mr_flight_extend(uint64_t key, uint64_t more)
{
    key = (key ^ more) * 0x9e3779b97f4a7c15U;
    return key ^ key >> 32;
}

/* Tells whether a file is still the object that was loaded: a hash of its segments' sizes and of
 * its notes, among which is the build id. `base` is that of the loaded object, or of its file. */
static inline uint64_t mr_flight_fingerprint(const ElfW(Phdr) * segments, size_t count,
                                             uintptr_t base, bool of_file)
{
    uint64_t key = count;
    for (const ElfW(Phdr) *one = segments; one != segments + count; one++) {
        const uint8_t *notes = (const uint8_t *)(base + (of_file ? one->p_offset : one->p_vaddr));
        key = mr_flight_extend(key, one->p_memsz);
        for (size_t i = 0; one->p_type == PT_NOTE && i < mr_min(one->p_filesz, 128); i++)
            key = mr_flight_extend(key, notes[i]);
    }
    return key;
}

typedef struct mr_flight_event {
    mr_record_block record; /* in `earlier`, its address is 0 while the entry is vacant */
    uint64_t number;        /* among all the process's events */
    uint64_t time;
    uint32_t context;
    uint32_t thread;
    /* Indices in `words`, or 0. A name, like a frame, is a text that ends in a NUL. A stack is its
     * number of frames, and then their indices: the native ones and then Python's, each innermost
     * first. */
    uint32_t name;
    uint32_t stack;
} mr_flight_event;

typedef struct mr_flight_head {
    uint64_t magic;
    uint64_t began; /* tells apart the recordings of one process id */
    int32_t process;
    int32_t rank;     /* -1 unless it is one of several */
    uint32_t is_copy; /* made at a failed allocation, and never changed again */
    uint32_t lacks_texts;
    /* The events from `first` to before `end` are whole. An entry of `earlier` counts only once its
     * number is below `first`. */
    uint64_t first;
    uint64_t end;
    uint64_t lost_blocks;  /* for which `earlier` had no room */
    uint64_t short_stacks; /* native ones that have only their first frame */
    uint32_t earlier_count;
    uint32_t word_count;
} mr_flight_head;

typedef struct mr_flight {
    mr_flight_head head;
    _Alignas(64) mr_flight_event events[MR_FLIGHT_EVENTS]; /* by number, round and round */
    mr_flight_event earlier[MR_FLIGHT_EARLIER];
    uint32_t words[MR_FLIGHT_WORDS];
} mr_flight;

#endif
