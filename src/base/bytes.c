#include "base/bytes.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool parse_unit(const char *text, size_t *unit)
{
    static const char prefixes[] = "kmgt";
    *unit = 1;
    if (*text == '\0' || strcasecmp(text, "b") == 0)
        return true;
    const char *prefix = strchr(prefixes, *text | 0x20);
    bool decimal = strcasecmp(text + 1, "b") == 0;
    if (prefix == NULL || !(decimal || text[1] == '\0' || strcasecmp(text + 1, "ib") == 0))
        return false;
    for (const char *p = prefixes; p <= prefix; p++)
        *unit *= decimal ? 1000 : 1024;
    return true;
}

bool mr_bytes_parse(const char *text, size_t *bytes)
{
    size_t whole = 0;
    size_t fraction = 0;
    size_t scale = 1;
    size_t unit;
    if (!is_digit(*text))
        return false;
    for (; is_digit(*text); text++) {
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, *text - '0', &whole))
            return false;
    }
    if (*text == '.' && is_digit(text[1])) {
        /* Seven places keep fraction * unit within 64 bits. */
        for (text++; is_digit(*text); text++) {
            if (scale < 10000000) {
                fraction = fraction * 10 + (size_t)(*text - '0');
                scale *= 10;
            }
        }
    }
    text += strspn(text, " ");
    if (!parse_unit(text, &unit) || (unit == 1 && scale != 1))
        return false;
    if (__builtin_mul_overflow(whole, unit, &whole) ||
        __builtin_add_overflow(whole, fraction * unit / scale, &whole))
        return false;
    *bytes = whole;
    return true;
}

mr_bytes_text mr_bytes_format(size_t bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    mr_bytes_text out;
    if (bytes < 1024) {
        (void)snprintf(out.text, sizeof out.text, "%zu B", bytes);
        return out;
    }
    size_t unit = 0;
    double value = (double)bytes / 1024;
    for (; value >= 1024; unit++)
        value /= 1024;
    (void)snprintf(out.text, sizeof out.text, "%.2f %s", value, units[unit]);
    return out;
}
