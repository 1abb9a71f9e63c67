/* A user's program. It prints the library's version if a block can be had, found and freed. */
#include <moorage/moorage.h>
#include <moorage/pool.h>
#include <moorage/stream.h>
#include <moorage/tracker.h>

#include <stdio.h>

int main(void)
{
    moor_context *context;
    moor_pool *pool;
    void *block;
    moor_info info = MOOR_INFO_INIT;
    if (moor_open(NULL, &context) != MOOR_OK ||
        moor_pool_default(context, MOOR_DEVICE, 0, &pool) != MOOR_OK ||
        moor_alloc(pool, 1 << 20, NULL, &block) != MOOR_OK ||
        moor_lookup(context, (char *)block + 100, 8, &info) != MOOR_OK ||
        moor_free(context, block, NULL) != MOOR_OK || moor_close(context) != MOOR_OK) {
        (void)fprintf(stderr, "%s\n", moor_error_message());
        return 1;
    }
    return info.offset != 100 || puts(moor_version()) < 0;
}
