/* What a file that is no trace looks like. Each gives words for a refusal, or NULL. */
#ifndef CLI_TRACE_LOOKS_H
#define CLI_TRACE_LOOKS_H

#include <stddef.h>

/* By its first bytes, which rule a trace out. */
const char *trace_look_of_bytes(const unsigned char *head, size_t size);

/* By the beginning of a text, in which a table's header may yet follow. Never NULL. */
const char *trace_look_of_text(const char *head);

#endif
