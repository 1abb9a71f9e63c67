/* Replaces random blocks of a warm pool, and looks them up. test_instructions.sh counts what the
 * library does within `measured`. */
#include "api/must.h"

#include <moorage/stream.h>

enum {
    SLOTS = 256,
    ROUNDS = 20000
};

static moor_context *context;
static moor_pool *pool;
static moor_stream *stream;

/* Sizes are log-uniform from 256 B to 4 MiB. */
static void churn(void)
{
    void *blocks[SLOTS] = {NULL};
    uint64_t random = 1;
    for (size_t round = 0; round < ROUNDS; round++) {
        moor_info info = MOOR_INFO_INIT;
        random = random * 6364136223846793005U + 1442695040888963407U;
        void **slot = &blocks[random >> 56];
        size_t size = (256 + (random >> 40 & 255)) << (random >> 20) % 14;
        if (*slot != NULL)
            must(moor_free(context, *slot, stream));
        must(moor_alloc(pool, size, stream, slot));
        must(moor_lookup(context, (char *)*slot + size / 2, 1, &info));
    }
    for (size_t i = 0; i < SLOTS; i++)
        must(moor_free(context, blocks[i], stream));
}

/* Through a pointer, so that it stays a function of its own. */
static void measured(void)
{
    churn();
    printf("%d\n", ROUNDS);
}

int main(void)
{
    void (*volatile run)(void) = measured;
    must(moor_open(&(moor_options){sizeof(moor_options), .backend = "sim"}, &context));
    must(moor_set_captures_announced(context, 1));
    must(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    must(moor_stream_create(context, 0, &stream));
    for (int pass = 0; pass < 4; pass++)
        churn();
    run();
    must(moor_close(context));
    return EXIT_SUCCESS;
}
