/* Byte counts as people write and read them. */
#ifndef MR_BASE_BYTES_H
#define MR_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>

/* Reads "4096", "1.5GiB", "64 MB" or "2g". K, M, G and T alone or with "iB" are powers of 1024,
 * and with "B" powers of 1000. The locale plays no part. */
bool mr_bytes_parse(const char *text, size_t *bytes);

typedef struct mr_bytes_text {
    char text[24];
} mr_bytes_text;

/* Such as "512 B" or "1.50 GiB". */
mr_bytes_text mr_bytes_format(size_t bytes);

/* For a printf argument. */
#define MR_BYTES(bytes) (mr_bytes_format(bytes).text)

#endif
