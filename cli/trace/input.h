/* The bytes of a file or pipe, unpacked if they are gzip. It never seeks. */
#ifndef CLI_TRACE_INPUT_H
#define CLI_TRACE_INPUT_H

#include "trace/report.h"

/* These bound the time that a small gzip file can ask for. Real logs pack to about a tenth. */
#define TRACE_MAX_UNPACKED_GIB 64
#define TRACE_MAX_RATIO 200
#define TRACE_RATIO_FROM_GIB 1

/* How much each stage reads at a time. A fuzzer's inputs are short, yet must cross these bounds and
 * reach the limit on lines. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define TRACE_CHUNK ((size_t)1 << 10)
#define TRACE_MAX_LINE ((size_t)1 << 11)
#else
#define TRACE_CHUNK ((size_t)1 << 16)
#define TRACE_MAX_LINE ((size_t)1 << 20)
#endif

typedef struct trace_input trace_input;

/* "-" is standard input. Returns NULL after a refusal. */
trace_input *trace_input_open(const char *path, const trace_options *options, trace_report *report);
void trace_input_close(trace_input *input);

/* Where its neighbours can be found; NULL if it was given as a stream. */
const char *trace_input_path(const trace_input *input);

/* The first bytes, which are still to be read. Fewer come only from a shorter input. */
#define TRACE_PEEK_SIZE 512 /* the header of a tar archive */
size_t trace_input_peek(trace_input *input, const unsigned char **bytes);

/* Fills `buffer`, which has room for TRACE_PEEK_SIZE bytes or more. Fewer bytes come only at the
 * end, or with report->failed set. The end of a gzip stream is reported only once its checksum has
 * matched. */
size_t trace_input_read(trace_input *input, void *buffer, unsigned size);

#endif
