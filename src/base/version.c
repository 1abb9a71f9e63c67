#include "base/version.h"

#include <stdbool.h>
#include <stddef.h>

/* What may stand at one place of a version, oldest first. */
typedef enum rank {
    RANK_PREVIEW, /* any other word: alpha, b, T */
    RANK_CANDIDATE,
    RANK_ZERO, /* or nothing */
    RANK_PATCH,
    RANK_NUMBER
} rank;

/* A run of letters, or of digits without its leading zeros. */
typedef struct part {
    rank rank;
    const char *text;
    size_t length;
} part;

/* Not <ctype.h>, whose answers depend on the locale. */
static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static bool is_letter(char c)
{
    return lower(c) >= 'a' && lower(c) <= 'z';
}

static int order(size_t left, size_t right)
{
    return (left > right) - (left < right);
}

static int compare_text(part left, part right)
{
    for (size_t i = 0; i < left.length && i < right.length; i++) {
        if (lower(left.text[i]) != lower(right.text[i]))
            return lower(left.text[i]) < lower(right.text[i]) ? -1 : 1;
    }
    return order(left.length, right.length);
}

static rank rank_of_word(part word)
{
    if (compare_text(word, (part){.text = "rc", .length = 2}) == 0)
        return RANK_CANDIDATE;
    if (compare_text(word, (part){.text = "spc", .length = 3}) == 0)
        return RANK_PATCH;
    return RANK_PREVIEW;
}

static part next_part(const char **cursor)
{
    const char *at = *cursor;
    while (*at != '\0' && !is_digit(*at) && !is_letter(*at))
        at++;
    bool word = is_letter(*at);
    while (*at == '0')
        at++;
    part found = {.text = at};
    while (word ? is_letter(*at) : is_digit(*at))
        at++;
    found.length = (size_t)(at - found.text);
    found.rank = found.length != 0 ? RANK_NUMBER : RANK_ZERO;
    if (word)
        found.rank = rank_of_word(found);
    *cursor = at;
    return found;
}

/* As in "v1.2". */
static const char *skip_prefix(const char *text)
{
    return lower(text[0]) == 'v' && is_digit(text[1]) ? text + 1 : text;
}

int mr_version_compare(const char *left, const char *right)
{
    left = skip_prefix(left);
    right = skip_prefix(right);
    int result = 0;
    while (result == 0 && (*left != '\0' || *right != '\0')) {
        part ours = next_part(&left);
        part theirs = next_part(&right);
        result = order(ours.rank, theirs.rank);
        /* Numbers are compared as text, so that none is too long. */
        if (result == 0 && ours.rank == RANK_NUMBER)
            result = order(ours.length, theirs.length);
        if (result == 0)
            result = compare_text(ours, theirs);
    }
    return result;
}
