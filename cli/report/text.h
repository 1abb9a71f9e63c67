/* The first findings of a report as a few lines, for where there is no browser. */
#ifndef CLI_REPORT_TEXT_H
#define CLI_REPORT_TEXT_H

#include "report/page.h"

/* Fails only for lack of memory. */
bool text_write(const history *past, const page_heading *heading, FILE *out);

#endif
