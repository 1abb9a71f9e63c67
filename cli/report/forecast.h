/* What Moorage would do for a trace of one place, from the first pass of a replay on the model. */
#ifndef CLI_REPORT_FORECAST_H
#define CLI_REPORT_FORECAST_H

#include "trace/trace.h"

#include <moorage/moorage.h>

typedef struct forecast {
    uint64_t *reserved; /* after each event */
    uint64_t peak_reserved;
    uint64_t *addresses; /* of each block; NULL if the trace has them all */
} forecast;

/* On failure the library's message says why, and `made` is all zero. */
moor_status forecast_make(const trace *source, uint8_t place, forecast *made);

void forecast_destroy(forecast *made);

#endif
