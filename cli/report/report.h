/* The report of a trace that is loaded already. */
#ifndef CLI_REPORT_REPORT_H
#define CLI_REPORT_REPORT_H

#include "command.h"

/* As `moorage report NAME -o PAGE --text`, with the lines going to `text`. It changes `source`.
 * `ending` is for the page, as in page_heading. */
cli_exit report_loaded(trace *source, const char *name, const char *ending, const char *page,
                       FILE *text);

#endif
