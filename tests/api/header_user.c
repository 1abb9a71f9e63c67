/* Compiled as C and as C++, after one public header. A macro is checked only where it is used. */
#include <moorage/moorage.h>

#define USE(type, value)                                                                           \
    do {                                                                                           \
        type used = value;                                                                         \
        (void)used;                                                                                \
    } while (0)

int main(void)
{
    USE(moor_options, MOOR_OPTIONS_INIT);
    USE(moor_alloc_options, MOOR_ALLOC_OPTIONS_INIT);
    USE(moor_info, MOOR_INFO_INIT);
    USE(moor_stats, MOOR_STATS_INIT);
    USE(moor_stream *, MOOR_STREAM_PER_THREAD);
    USE(moor_stream *, MOOR_STREAM_UNKNOWN);
    USE(moor_stream *, MOOR_STREAM_IDLE);
    USE(size_t, MOOR_SLACK_NEVER_WAIT);
#ifdef MOORAGE_POOL_H
    USE(moor_source, MOOR_SOURCE_INIT);
    USE(moor_pool_options, MOOR_POOL_OPTIONS_INIT);
#endif
#ifdef MOORAGE_HOST_H
    USE(moor_host_options, MOOR_HOST_OPTIONS_INIT);
    USE(moor_register_options, MOOR_REGISTER_OPTIONS_INIT);
    USE(uint64_t, MOOR_FOREVER);
#endif
#ifdef MOORAGE_COPY_H
    USE(moor_batch_options, MOOR_BATCH_OPTIONS_INIT);
#endif
#ifdef MOORAGE_TRACKER_H
    USE(moor_foreign, MOOR_FOREIGN_INIT);
    USE(moor_usage, MOOR_USAGE_INIT);
#endif
    return 0;
}
