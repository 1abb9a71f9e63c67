#include "trace/number.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

/* A double holds no more for certain. */
#define EXACT_DIGITS 15

static const char rounded[] = "has an exponent, so a spreadsheet has probably rounded it; use the "
                              "original log, or export the column as text";

/* Rewrites a number with an exponent as plain digits. It is exact if it is zero, or if its digits
 * reach the units. Returns NULL, `rounded` or `otherwise`. */
static const char *expand_exponent(const char *text, const char *otherwise,
                                   char plain[EXACT_DIGITS + 1])
{
    size_t whole = strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.' || text[whole] == ',');
    size_t places = strspn(fraction, DIGITS);
    const char *letter = fraction + places;
    if (whole == 0 || (*letter != 'e' && *letter != 'E'))
        return otherwise;
    char *end;
    long exponent = strtol(letter + 1, &end, 10);
    if (end == letter + 1 || *end != '\0')
        return otherwise;
    size_t used = 0;
    for (size_t i = 0; i < whole + places; i++) {
        char digit = *(i < whole ? text + i : fraction + (i - whole));
        bool in_fraction = (long)i - (long)whole >= exponent;
        if (digit == '0' && (used == 0 || in_fraction))
            continue;
        if (in_fraction)
            return otherwise;
        if (used == EXACT_DIGITS)
            return rounded;
        plain[used++] = digit;
    }
    if (used != 0 && exponent > (long)places)
        return rounded;
    if (used == 0)
        plain[used++] = '0';
    plain[used] = '\0';
    return NULL;
}

/* The length of the mark at `text` if exactly three digits follow it, or 0. */
static size_t group_mark(const char *text)
{
    static const char *const marks[] = {
        ",", ".", " ", "'", "_", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};
    for (size_t i = 0; *text != '\0' && i < sizeof marks / sizeof marks[0]; i++) {
        size_t length = strlen(marks[i]);
        if (strncmp(text, marks[i], length) == 0 && strspn(text + length, DIGITS) == 3)
            return length;
    }
    return 0;
}

static const char *add_digits(const char *text, uint64_t *value, bool *overflow)
{
    for (; *text >= '0' && *text <= '9'; text++) {
        *overflow |= __builtin_mul_overflow(*value, 10, value);
        *overflow |= __builtin_add_overflow(*value, *text - '0', value);
    }
    return text;
}

const char *trace_parse_whole(const char *text, char separator, uint64_t *value)
{
    uint64_t sum = 0;
    bool overflow = false;
    if (*text == '-')
        return "is negative";
    text += *text == '+';
    const char *mark = add_digits(text, &sum, &overflow);
    if (mark == text)
        return "is not a whole number";

    const char *rest = mark;
    size_t mark_length = mark - text <= 3 && *text != '0' ? group_mark(mark) : 0;
    size_t groups = 0;
    for (; mark_length != 0 && group_mark(rest) != 0 && *rest == *mark; groups++)
        rest = add_digits(rest + mark_length, &sum, &overflow);
    if (groups == 1 && *rest == '\0' && (*mark == '.' || (*mark == ',' && separator != ',')))
        return "could be thousands or a fraction; write plain digits";
    if ((*rest == '.' || *rest == ',') && (groups == 0 || *rest != *mark) && rest[1] == '0')
        rest += 1 + strspn(rest + 1, "0");

    if (*rest != '\0') {
        char plain[EXACT_DIGITS + 1];
        const char *why = expand_exponent(text, "is not a whole number", plain);
        if (why != NULL)
            return why;
        sum = strtoull(plain, NULL, 10);
        overflow = false;
    }
    if (overflow)
        return "does not fit in 64 bits";
    *value = sum;
    return NULL;
}

static int hex_digit(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    int lower = c | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

const char *trace_parse_handle(const char *text, uint64_t *value)
{
    uint64_t sum = 0;
    if (*text == '(' && strcasecmp(text, "(nil)") == 0) {
        *value = 0;
        return NULL;
    }
    const char *first = text[0] == '0' && (text[1] == 'x' || text[1] == 'X') ? text + 2 : text;
    const char *at = first;
    for (int digit; (digit = hex_digit(*at)) >= 0; at++) {
        if (sum >> 60 != 0)
            return "does not fit in 64 bits";
        sum = sum << 4 | (uint64_t)digit;
    }
    if (at == first || *at != '\0') {
        char plain[EXACT_DIGITS + 1];
        const char *why = expand_exponent(text, "is not a hexadecimal number", plain);
        if (why != NULL)
            return why;
        sum = strtoull(plain, NULL, 16);
    }
    *value = sum;
    return NULL;
}

bool trace_parse_time_of_day(const char *text, uint64_t *nanoseconds)
{
    uint64_t time = 0;
    for (int part = 0; part < 3; part++) {
        uint64_t value = 0;
        bool overflow = false;
        const char *end = add_digits(text, &value, &overflow);
        if (end == text || end - text > 2 || value > 60 || (part < 2 && *end != ':'))
            return false;
        time = time * 60 + value;
        text = end + (part < 2);
    }
    text += *text == '.' || *text == ',' || *text == ':';
    for (int place = 0; place < 9; place++)
        time = time * 10 + (*text >= '0' && *text <= '9' ? (uint64_t)(*text++ - '0') : 0);
    *nanoseconds = time;
    return *text == '\0';
}

bool trace_parse_seconds(const char *text, uint64_t *nanoseconds)
{
    char copy[32];
    char *end;
    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return false;
    char *comma = strchr(copy, ',');
    if (comma != NULL)
        *comma = '.';
    double seconds = strtod(copy, &end);
    if (end == copy || *end != '\0' || !(seconds >= 0 && seconds < 1e10))
        return false;
    *nanoseconds = (uint64_t)(seconds * 1e9 + 1e-3);
    return true;
}
