#include "variables.h"

#include "base/settings.h"
#include "base/util.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define PREFIX "MOORAGE_"
#define LONGEST 48

/* The edit distance, where swapping two neighbours is one edit and letter case none. */
static size_t distance(const char *typed, size_t length, const char *name)
{
    size_t rows = mr_min(length, LONGEST);
    size_t columns = strnlen(name, LONGEST);
    size_t edits[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = mr_min(mr_min(edits[i - 1][j], edits[i][j - 1]) + 1,
                              edits[i - 1][j - 1] +
                                  (toupper((unsigned char)typed[i - 1]) != name[j - 1]));
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                best = mr_min(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = best;
        }
    }
    return edits[rows][columns];
}

const char *cli_misspelt(const char *entry)
{
    /* Every start looks at every variable. One edit spares either end of the prefix. */
    if (strncasecmp(entry, "MOO", 3) != 0 && strcasestr(entry, "AGE_") == NULL)
        return NULL;
    size_t length = strcspn(entry, "=");
    /* Without the prefix, two edits would take in other programs' STORAGE_BACKEND. */
    size_t least = strncasecmp(entry, PREFIX, strlen(PREFIX)) == 0 ? SIZE_MAX : 2;
    const char *nearest = NULL;
    const char *name;
    for (size_t i = 0; (name = mr_setting_name(i)) != NULL; i++) {
        if (strlen(name) == length && strncmp(entry, name, length) == 0)
            return NULL;
        size_t edits = distance(entry, length, name);
        /* Only `moorage run` sets those two. */
        if (edits < least && strcmp(name, "MOORAGE_TRACE_SINCE") != 0 &&
            strcmp(name, "MOORAGE_REPORT_TO") != 0) {
            least = edits;
            nearest = name;
        }
    }
    return nearest;
}
