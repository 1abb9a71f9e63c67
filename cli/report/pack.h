/* Named columns, deflated, for page/data.js. The page carries its own reader, so the layout may
 * change at will.
 *
 * A column is a line "NAME TYPE COUNT WIDTH" and COUNT * WIDTH bytes. Numbers come as the lowest
 * byte of each, then the next byte of each, which deflates far better. Texts each end in a NUL. */
#ifndef CLI_REPORT_PACK_H
#define CLI_REPORT_PACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <zlib.h>

/* Must not move once opened. After it has overflowed, further columns cost nothing. */
typedef struct pack {
    z_stream stream;
    unsigned char *bytes;
    bool overflowed;
} pack;

/* `room` bounds the deflated size. Fails only for lack of memory, with nothing to destroy. */
bool pack_open(pack *out, size_t room);

/* One unsigned field of an array of structs. */
typedef struct pack_column {
    const void *first;
    size_t field_size;
    size_t stride;
    size_t count;
} pack_column;

#define PACK_FIELD(array, count, field)                                                            \
    ((pack_column){&(array)->field, sizeof(array)->field, sizeof *(array), count})

void pack_numbers(pack *out, const char *name, pack_column column);
/* For numbers that never fall. They are stored as steps. */
void pack_rising(pack *out, const char *name, pack_column column);
void pack_number(pack *out, const char *name, uint64_t value);
void pack_texts(pack *out, const char *name, const char *const *texts, size_t count);
void pack_text(pack *out, const char *name, const char *text);

/* Returns whether it all fitted. */
bool pack_finish(pack *out);
void pack_write_base64(const pack *out, FILE *file);
void pack_destroy(pack *out);

#endif
