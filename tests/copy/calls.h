/* Shorthands for tests of copies in a scene. */
#ifndef TESTS_COPY_CALLS_H
#define TESTS_COPY_CALLS_H

#include "support/scene.h"

#include <moorage/copy.h>
#include <moorage/host.h>

#include <sys/mman.h>

#define MOST_PARTS 512

static inline uint64_t calls_of(mr_sim_op op)
{
    return mr_sim_count(rig.sim).calls_of[op];
}

static inline uint64_t work_queued(void)
{
    return calls_of(MR_SIM_OP_COPY) + calls_of(MR_SIM_OP_COPY_MANY) + calls_of(MR_SIM_OP_FILL) +
           calls_of(MR_SIM_OP_GATHER) + calls_of(MR_SIM_OP_GATHER_BLOCKS);
}

static inline char *device_block(int device, size_t size)
{
    return take_on(default_pool(MOOR_DEVICE, device), size, MOOR_STREAM_IDLE);
}

static inline char *pinned_block(size_t size, int byte)
{
    char *block = take_on(default_pool(MOOR_PINNED, 0), size, MOOR_STREAM_IDLE);
    memset(block, byte, size);
    return block;
}

static inline char *mapped(size_t size, int byte)
{
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(base != MAP_FAILED);
    return memset(base, byte, size);
}

/* One range as a batch of `count` equal parts. */
static inline moor_status in_parts(char *to, const char *from, size_t size, size_t count,
                                   moor_stream *stream, moor_batch_options options)
{
    moor_transfer list[MOST_PARTS];
    size_t part = size / count;
    for (size_t i = 0; i < count; i++)
        list[i] = (moor_transfer){to + i * part, from + i * part, part};
    options.struct_size = sizeof options;
    return moor_copy_batch(ctx, list, count, stream, &options);
}

#define BY_DEFAULT ((moor_batch_options){0})
#define BY_KERNEL ((moor_batch_options){.method = MOOR_BATCH_KERNEL})
#define BY_DRIVER ((moor_batch_options){.method = MOOR_BATCH_DRIVER})

/* Lets all work finish, then expects that byte throughout memory of any kind. */
static inline void assert_all(const char *memory, size_t size, int byte)
{
    char *found = malloc(size);
    size_t right = 0;
    finish_work();
    assert_ok(moor_copy(ctx, found, memory, size));
    while (right < size && found[right] == (char)byte)
        right++;
    free(found);
    assert_int_equal(right, size);
}

#endif
