#include "report/pack.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

bool pack_open(pack *out, size_t room)
{
    *out = (pack){.bytes = malloc(room)};
    if (out->bytes == NULL || deflateInit(&out->stream, Z_DEFAULT_COMPRESSION) != Z_OK) {
        free(out->bytes);
        return false;
    }
    out->stream.next_out = out->bytes;
    out->stream.avail_out = (uInt)room;
    return true;
}

static void put(pack *out, const void *bytes, size_t size)
{
    out->stream.next_in = (Bytef *)bytes;
    out->stream.avail_in = (uInt)size;
    (void)deflate(&out->stream, Z_NO_FLUSH);
    out->overflowed = out->stream.avail_out == 0;
}

static void put_heading(pack *out, const char *name, const char *type, size_t count, size_t width)
{
    char line[128];
    put(out, line,
        (size_t)snprintf(line, sizeof line, "%s %s %zu %zu\n", name, type, count, width));
}

static uint64_t field_at(const pack_column *column, size_t index)
{
    const void *field = (const char *)column->first + index * column->stride;
    switch (column->field_size) {
    case sizeof(uint8_t):
        return *(const uint8_t *)field;
    case sizeof(uint16_t):
        return *(const uint16_t *)field;
    case sizeof(uint32_t):
        return *(const uint32_t *)field;
    default:
        return *(const uint64_t *)field;
    }
}

static uint64_t stored_at(const pack_column *column, size_t index, bool rising)
{
    return field_at(column, index) - (rising && index != 0 ? field_at(column, index - 1) : 0);
}

static void put_numbers(pack *out, const char *name, const pack_column *column, bool rising)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < column->count; i++)
        bits |= stored_at(column, i, rising);
    size_t width = bits != 0 ? mr_highest_bit(bits) / 8 + 1 : 0;
    put_heading(out, name, rising ? "rising" : "numbers", column->count, width);
    for (size_t plane = 0; plane < width; plane++) {
        for (size_t i = 0; i < column->count && !out->overflowed;) {
            unsigned char run[4096];
            size_t length = 0;
            for (; i < column->count && length < sizeof run; i++)
                run[length++] = (unsigned char)(stored_at(column, i, rising) >> 8 * plane);
            put(out, run, length);
        }
    }
}

void pack_numbers(pack *out, const char *name, pack_column column)
{
    put_numbers(out, name, &column, false);
}

void pack_rising(pack *out, const char *name, pack_column column)
{
    put_numbers(out, name, &column, true);
}

void pack_number(pack *out, const char *name, uint64_t value)
{
    pack_numbers(out, name, (pack_column){&value, sizeof value, sizeof value, 1});
}

void pack_texts(pack *out, const char *name, const char *const *texts, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += strlen(texts[i]) + 1;
    put_heading(out, name, "text", size, 1);
    for (size_t i = 0; i < count; i++)
        put(out, texts[i], strlen(texts[i]) + 1);
}

void pack_text(pack *out, const char *name, const char *text)
{
    pack_texts(out, name, &text, 1);
}

bool pack_finish(pack *out)
{
    return !out->overflowed && deflate(&out->stream, Z_FINISH) == Z_STREAM_END;
}

/* Without padding, which browsers do not need. */
void pack_write_base64(const pack *out, FILE *file)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t size = out->stream.total_out;
    for (size_t bit = 0; bit < size * 8; bit += 6) {
        size_t at = bit / 8;
        unsigned pair = (unsigned)out->bytes[at] << 8 | (at + 1 < size ? out->bytes[at + 1] : 0U);
        (void)putc_unlocked(digits[pair >> (10 - bit % 8) & 63], file);
    }
}

void pack_destroy(pack *out)
{
    (void)deflateEnd(&out->stream);
    free(out->bytes);
}
