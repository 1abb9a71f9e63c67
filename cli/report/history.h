/* A trace of one place, by moments. Moment m is the state after m events of the history, and what
 * was alive before the history began is there at moment 0. */
#ifndef CLI_REPORT_HISTORY_H
#define CLI_REPORT_HISTORY_H

#include "report/forecast.h"

typedef struct history_block {
    uint64_t size;
    uint64_t address;
    uint64_t spilled;
    uint32_t birth; /* its first moment */
    uint32_t life;  /* how many it has; 0 if it is never freed */
    uint32_t name;
    uint32_t stack;
    uint16_t stream;
    bool piles_up; /* it is among those by which live memory keeps growing */
} history_block;

/* A run of moments. */
typedef struct history_point {
    uint64_t high;     /* the most live bytes */
    uint64_t spread;   /* less the fewest */
    uint64_t reserved; /* the most, by the traced allocator */
    uint64_t moorage;  /* likewise, in the forecast */
    uint64_t time;     /* of `moment`, in microseconds */
    uint32_t moment;   /* the first at `high` */
} history_point;

/* The moments that a report always has in full. */
enum {
    HISTORY_PEAK,
    HISTORY_END,
    HISTORY_LAST_FAILURE,
    HISTORY_KEYS
};

/* Sizes up to 256 bytes, then up to four times as many, and so on, and the rest. Lives of under 10
 * events, then under 100, and so on, and those that never end. */
enum {
    HISTORY_SIZE_CLASSES = 13,
    HISTORY_LIFE_CLASSES = 10
};

typedef struct history_bucket {
    uint64_t count;
    uint64_t bytes;
} history_bucket;

typedef struct history {
    const trace *source;
    uint32_t events;
    history_block *blocks; /* by birth */
    size_t block_count;
    history_point *points;
    size_t point_count;
    uint32_t stride; /* moments in a point */
    history_point keys[HISTORY_KEYS];
    size_t key_count;
    /* The trace's own, with a moment for `before`. */
    trace_segment *segments;
    size_t segment_count;
    trace_failure *failures;
    size_t failure_count;
    uint64_t peak_reserved;
    uint64_t peak_moorage; /* 0 without a forecast */
    bool model_addresses;
    char growth[160]; /* a sentence on how live memory keeps growing, or "" */
    history_bucket histogram[HISTORY_LIFE_CLASSES * HISTORY_SIZE_CLASSES];
} history;

/* `ahead` may be all zero. Fails only for lack of memory; destroy `made` either way. */
bool history_make(const trace *source, const forecast *ahead, history *made);

/* Doubles the stride. */
void history_coarsen(history *past);

void history_destroy(history *past);

static inline bool history_is_live(const history_block *block, uint32_t moment)
{
    return block->birth <= moment && (block->life == 0 || moment - block->birth < block->life);
}

#endif
