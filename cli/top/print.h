/* A survey's processes as text. */
#ifndef CLI_TOP_PRINT_H
#define CLI_TOP_PRINT_H

#include "top/survey.h"

#include <stdio.h>

void top_print_table(FILE *out, const mr_vector *processes);
void top_print_json(FILE *out, const mr_vector *processes);
void top_print_prometheus(FILE *out, const mr_vector *processes);

#endif
