/* The bytes of a recording; docs/recording.md explains them. Files outlive releases, so no number
 * or offset here ever changes. New fields go at the end of a struct, and new types get new numbers.
 */
#ifndef MR_RECORD_FORMAT_H
#define MR_RECORD_FORMAT_H

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structs are the file's bytes");

#define MR_RECORD_MAGIC "\x89MOOR\r\n\x1a"
#define MR_RECORD_VERSION 2

/* Everything is a whole number of these, in bytes. */
#define MR_RECORD_WORD 8

typedef struct mr_record_ending {
    uint64_t length; /* of the file when the recording was complete; 0 until then */
    uint32_t error;  /* the errno that stopped it early, or 0 */
    uint32_t unused;
} mr_record_ending;

typedef struct mr_record_header {
    char magic[MR_RECORD_WORD];
    uint16_t version;
    uint16_t words;
    uint32_t process;
    uint64_t began; /* nanoseconds since 1970 */
    mr_record_ending ending;
} mr_record_header;

/* After the header, the file is sections of records. Several may be filling at once. */
#define MR_RECORD_LARGEST_SECTION (1U << 20)
#define MR_RECORD_MAX_OPEN_SECTIONS 256

typedef enum mr_record_type {
    MR_RECORD_NOTHING = 0, /* room that was never written */
    MR_RECORD_SECTION = 1,
    MR_RECORD_TIME = 2,
    MR_RECORD_CALLER = 3,
    MR_RECORD_ALLOCATE = 4,
    MR_RECORD_FREE = 5,
    MR_RECORD_USE = 6,
    MR_RECORD_NAME = 7,
    MR_RECORD_DROP = 8,
    MR_RECORD_FAILURE = 9,
    MR_RECORD_SPILL = 10,
    /* A reader skips an unknown type below this, and refuses the file for any other. */
    MR_RECORD_FIRST_ESSENTIAL = 128,
    MR_RECORD_FIRST_REPEAT = 128 /* from version 2: one type for each pattern */
} mr_record_type;

/* A reader that skips SPILL would not know its repeats. */
static inline bool mr_record_may_be_pattern(uint8_t type)
{
    return type != MR_RECORD_NAME && type != MR_RECORD_SPILL;
}

typedef struct mr_record_section {
    uint8_t type, words;
    uint16_t unused;
    uint32_t size; /* in bytes, with this record */
    uint64_t elapsed;
} mr_record_section;

typedef struct mr_record_caller {
    uint8_t type, words;
    uint16_t unused;
    uint32_t thread;
    uint64_t context;
} mr_record_caller;

typedef struct mr_record_time {
    uint8_t type, words;
    uint8_t unused[6];
    uint64_t elapsed; /* nanoseconds since `began` */
} mr_record_time;

typedef enum mr_record_role {
    MR_RECORD_NATIVE = 0,
    MR_RECORD_IDLE = 1,
    MR_RECORD_UNKNOWN = 2
} mr_record_role;

/* The types from ALLOCATE on. Only ALLOCATE and FAILURE have a kind, a device and the size. A SPILL
 * may have the size too: that of the part in RAM. */
typedef struct mr_record_block {
    uint8_t type, words;
    uint8_t kind;
    int8_t device;
    uint8_t depth; /* how many pools' blocks enclose it */
    uint8_t role;
    int8_t stream_device; /* -1: the block's */
    uint8_t pattern;      /* from version 2: 1 more than the pattern that this becomes, or 0 */
    uint64_t address;
    uint64_t stream; /* in a NAME, the name's length; its bytes follow in place of the size */
    uint64_t size;
} mr_record_block;

#define MR_RECORD_PATTERNS 64
#define MR_RECORD_STRIDE 256

/* A block record like the last one of its pattern in this section. */
typedef struct mr_record_repeat {
    uint8_t type, words;
    uint16_t delay;  /* nanoseconds by which the section's time advances first */
    int32_t strides; /* from the pattern's address, which moves too */
    uint64_t size;   /* only if the pattern has one */
} mr_record_repeat;

/* The journal is a run of slots, each with a copy of a section that is being filled. */
typedef struct mr_record_slot {
    uint64_t offset; /* of the section in the recording */
    unsigned char bytes[(1U << 17) - MR_RECORD_WORD];
} mr_record_slot;

/* It lies in the recording's folder, and is named after the header, so that the recording can be
 * renamed. False if there is no such path. */
static inline bool mr_record_journal_path(const char *recording, const mr_record_header *header,
                                          char path[PATH_MAX])
{
    if (realpath(recording, path) == NULL)
        return false;
    char *name = strrchr(path, '/') + 1;
    size_t room = (size_t)(path + PATH_MAX - name);
    return (size_t)snprintf(name, room, ".moorage-%" PRIu32 "-%" PRIu64 ".journal", header->process,
                            header->began) < room;
}

#endif
