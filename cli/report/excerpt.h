/* The blocks and strings of a history that matter most, when a page cannot hold them all. */
#ifndef CLI_REPORT_EXCERPT_H
#define CLI_REPORT_EXCERPT_H

#include "report/history.h"

/* Blocks that were left out, are live at a key moment, and have one name or else one stack. */
typedef struct excerpt_rest {
    uint64_t count;
    uint64_t bytes;
    uint64_t spilled;
    uint32_t name;
    uint32_t stack;
    uint32_t key;
} excerpt_rest;

/* Names and stacks are numbered by `strings`, where 0 is "" and 1 stands for any left out. */
typedef struct excerpt {
    history_block *blocks; /* by birth */
    size_t block_count;
    excerpt_rest *rests;
    size_t rest_count;
    const char **strings; /* point into the trace */
    size_t string_count;
    size_t lost_strings;
    uint32_t *numbers; /* for each of the trace's strings */
} excerpt;

/* Keeps at most so many blocks and bytes of text. Fails only for lack of memory; destroy `made`
 * either way. */
bool excerpt_make(const history *past, size_t most_blocks, size_t most_text, excerpt *made);

void excerpt_destroy(excerpt *part);

#endif
