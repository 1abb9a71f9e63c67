/* A page's file. */
#ifndef CLI_REPORT_SAVE_H
#define CLI_REPORT_SAVE_H

#include "report/pack.h"

/* "-" is standard output. A regular file is replaced only by a whole page. Complains if it gives
 * false. */
bool page_save(const pack *data, const char *path);

/* Whether there is a regular file at `path` that is neither empty nor a page. */
bool page_is_other_file(const char *path);

/* Complains, and gives false, for such a file. */
bool page_may_replace(const char *option, const char *path);

#endif
