/* A program to record: it takes named blocks until its limit refuses one. With an argument, it is
 * killed after the first. */
#include <moorage/tracker.h>

#include <signal.h>

int main(int argc, char **argv)
{
    (void)argv;
    moor_options options = MOOR_OPTIONS_INIT;
    moor_context *context;
    moor_pool *pool;
    void *block;
    options.backend = "sim";
    options.limit = (size_t)256 << 20;
    if (moor_open(&options, &context) != MOOR_OK ||
        moor_pool_default(context, MOOR_DEVICE, 0, &pool) != MOOR_OK)
        return 1;
    while (moor_alloc(pool, (size_t)100 << 20, NULL, &block) == MOOR_OK) {
        (void)moor_annotate(context, block, &(moor_label){.name = "<b>cache</b>"}, MOOR_LABEL_NAME);
        if (argc > 1)
            (void)raise(SIGKILL);
    }
    return moor_close(context) != MOOR_OK;
}
