/* The statistics of all pools as text for other programs. The rules at the top of moorage.h apply.
 */
#ifndef MOORAGE_METRICS_H
#define MOORAGE_METRICS_H

#include <moorage/moorage.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both are ASCII in any locale, and end with a newline. Later releases add names and change none.
 */
typedef enum moor_metrics_format {
    MOOR_METRICS_JSON = 0,       /* one object on one line */
    MOOR_METRICS_PROMETHEUS = 1, /* the text exposition format, version 0.0.4 */
    MOOR_METRICS_FORCE_32_BITS = 0x7fffffff
} moor_metrics_format;

/* Writes moor_stats of each of the context's pools, oldest first. Like snprintf, it fills at most
 * `room` bytes, the last of them a NUL, and sets `length` to that of the whole text without its
 * NUL. If that is not below `room`, the text was cut: call again with more than that, since the
 * figures may have grown. `text` may be NULL if `room` is 0. */
MOOR_API moor_status moor_metrics(moor_context *context, moor_metrics_format format, char *text,
                                  size_t room, size_t *length);

#ifdef __cplusplus
}
#endif
#endif
