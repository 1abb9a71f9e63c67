/* What only some blocks need, kept aside so that the rest stay one cache line each. Extra records
 * are type-stable. The label is read without a lock; the block's block table lock guards all
 * writing. */
#ifndef MR_TRACK_EXTRA_H
#define MR_TRACK_EXTRA_H

#include "base/util.h"

#include <moorage/tracker.h>

/* A point in a stream's work; see stream/timeline.h. */
typedef struct mr_sync_point {
    moor_stream *stream;
    uint64_t tick;
} mr_sync_point;

/* A label that is copied under a sequence check. All zero is an empty one. */
typedef struct mr_label {
    uint64_t version; /* odd while it is being written */
    uint64_t words[sizeof(moor_label) / sizeof(uint64_t)];
} mr_label;

/* A freed block that an importer may still have; see heap/importers.h. */
typedef struct mr_awaited_import {
    struct mr_extra *next;
    size_t polls; /* since the free */
    size_t asked_at;
} mr_awaited_import;

typedef struct mr_extra {
    mr_label label;
    size_t guard;       /* the offset of its guard bytes (heap/check.h), or 0 */
    size_t spilled;     /* its bytes that lie in RAM; read without a lock */
    size_t children;    /* regions that lie inside the block */
    uint64_t secret[2]; /* of its ticket (share.h), or zero; it stays while the block is pending */
    uint64_t import_byte; /* that its importers lock (import_lock.h), or 0 if it can have none */
    mr_awaited_import awaited;
    bool dmabuf; /* one was made of it */
    bool used;   /* a use was declared; read without a lock */
    /* While the block is live, the further streams that use it. Once it is freed, all that it
     * waits for. The array stays with the extra record when that is recycled. */
    mr_sync_point *points;
    size_t point_count;
    size_t point_room;
    struct mr_extra *next_spare;
    struct mr_extra *next_made;
} mr_extra;

/* For these two, `extra` may be NULL. */
static inline bool mr_extra_exported(const mr_extra *extra)
{
    return extra != NULL && extra->secret[0] != 0;
}

static inline uint64_t mr_extra_import_byte(const mr_extra *extra)
{
    return extra != NULL ? MR_LOAD(extra->import_byte) : 0;
}

/* Refuses a name that does not end within its array. */
moor_status mr_label_check(const moor_label *label);

/* Sets the chosen MOOR_LABEL_* fields. Writers must be serialised. */
void mr_label_write(mr_label *label, const moor_label *from, uint64_t fields);
void mr_label_read(const mr_label *label, moor_label *to);
/* For a writer. */
bool mr_label_is_empty(const mr_label *label);

bool mr_extra_has(const mr_extra *extra, const moor_stream *stream);

/* Makes room for `more` further sync points. */
moor_status mr_extra_reserve(mr_extra *extra, size_t more);

#endif
