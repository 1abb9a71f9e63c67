/* A flight recording: a process's latest events, the blocks that were live before those, and those
 * that were live at the peak before them. It is a sparse memfd of a fixed size that `moorage run
 * --report` holds too, so it is bounded however long the process runs, and is whole however that
 * ends. Both sides are of one version of Moorage.
 */
#ifndef MR_RECORD_FLIGHT_FORMAT_H
#define MR_RECORD_FLIGHT_FORMAT_H

#include "base/kind.h"
#include "base/util.h"
#include "record/format.h"

#include <link.h>

/* Changes with the layout or its meaning. */
#define MR_FLIGHT_MAGIC 0x33796c66726f6f6dU

enum {
    MR_FLIGHT_EVENTS = 1 << 17,
    MR_FLIGHT_EARLIER = 1 << 20,
    MR_FLIGHT_PLACES = MR_KINDS * (MR_MAX_DEVICES + 1),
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
    /* In `earlier`, its address is 0 while the entry is vacant, and its type is FREE for a block
     * that is kept only because it was live at the peak. */
    mr_record_block record;
    uint64_t number; /* among all the process's events */
    union {
        uint64_t time;
        uint64_t spilled; /* in `earlier`: the block's bytes in RAM */
    };
    uint32_t context;
    uint32_t thread;
    /* Indices in `words`, or 0. A name, like a frame, is a text that ends in a NUL. A stack is its
     * number of frames, and then their indices: the native ones and then Python's, each innermost
     * first. */
    uint32_t name;
    uint32_t stack;
} mr_flight_event;

/* Numbers a kind of memory of one device. In range even if the program wrote over the record. */
static inline size_t mr_flight_place(const mr_record_block *allocation)
{
    return ((size_t)(uint8_t)(allocation->device + 1) * MR_KINDS + allocation->kind) %
           MR_FLIGHT_PLACES;
}

/* The most that was live in one place before the events. */
typedef struct mr_flight_peak {
    uint64_t bytes;
    uint64_t number; /* of the allocation that reached it */
} mr_flight_peak;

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
    uint32_t has_exited; /* by exit() or a return from main */
    int32_t exit_status;
} mr_flight_head;

typedef struct mr_flight {
    mr_flight_head head;
    _Alignas(64) mr_flight_event events[MR_FLIGHT_EVENTS]; /* by number, round and round */
    mr_flight_peak peaks[MR_FLIGHT_PLACES];
    uint32_t words[MR_FLIGHT_WORDS];
    /* Under a file size limit, the file ends within this. */
    _Alignas(64) mr_flight_event earlier[MR_FLIGHT_EARLIER];
} mr_flight;

#define MR_FLIGHT_LEAST_SIZE (17 * MR_MIB)
static_assert(offsetof(mr_flight, earlier) < MR_FLIGHT_LEAST_SIZE, "only `earlier` is cut");

/* How many entries of `earlier` a file of at least MR_FLIGHT_LEAST_SIZE holds. */
static inline size_t mr_flight_earlier_room(size_t file_size)
{
    return (mr_min(file_size, sizeof(mr_flight)) - offsetof(mr_flight, earlier)) /
           sizeof(mr_flight_event);
}

#endif
