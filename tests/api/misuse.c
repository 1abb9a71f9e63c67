/* misuse KIND FAULT: uses blocks of a host or pinned pool rightly, and then commits the fault. */
#include <moorage/moorage.h>

#include <stdlib.h>
#include <string.h>

#define SIZE 1024

static volatile char *take(moor_pool *pool, size_t size)
{
    void *block = NULL;
    if (moor_alloc(pool, size, MOOR_STREAM_IDLE, &block) != MOOR_OK)
        exit(2);
    return block;
}

static void give(moor_context *context, volatile char *block)
{
    if (moor_free(context, (void *)block, MOOR_STREAM_IDLE) != MOOR_OK)
        exit(2);
}

int main(int argc, char **argv)
{
    moor_context *context = NULL;
    moor_pool *pool = NULL;
    if (argc != 3 || moor_open(NULL, &context) != MOOR_OK ||
        moor_pool_default(context, strcmp(argv[1], "host") == 0 ? MOOR_HOST : MOOR_PINNED, 0,
                          &pool) != MOOR_OK)
        return 2;
    for (size_t size = 1; size < 9000000; size = size * 3 + 1) {
        volatile char *block = take(pool, size);
        memset((void *)block, 1, size);
        give(context, block);
        if (size % 2 == 0 && moor_pool_trim(pool, 0) != MOOR_OK)
            return 2;
    }
    volatile char *block = take(pool, SIZE);
    volatile char *neighbour = take(pool, SIZE);
    if (strcmp(argv[2], "overrun") == 0)
        neighbour[0] = block[SIZE];
    if (strcmp(argv[2], "unwritten") == 0 && block[7] == 1)
        return 2;
    give(context, block);
    if (strcmp(argv[2], "after-free") == 0)
        neighbour[0] = block[0];
    give(context, neighbour);
    return moor_close(context) == MOOR_OK ? 0 : 2;
}
