/* What only some blocks need, kept aside so that the rest stay one cache line each. Notes are
 * type-stable. The label is read without a lock; the block's block table lock guards all writing.
 */
#ifndef MR_TRACK_NOTE_H
#define MR_TRACK_NOTE_H

#include "base/util.h"

#include <moorage/tracker.h>

/* A point in a stream's work; see stream/timeline.h. */
typedef struct mr_mark {
    moor_stream *stream;
    uint64_t tick;
} mr_mark;

/* A label that is copied under a sequence check. All zero is an empty one. */
typedef struct mr_label {
    uint64_t version; /* odd while it is being written */
    uint64_t words[sizeof(moor_label) / sizeof(uint64_t)];
} mr_label;

/* A freed block that an importer may still have; see heap/importers.h. */
typedef struct mr_awaited_import {
    struct mr_note *next;
    size_t polls; /* since the free */
    size_t asked_at;
} mr_awaited_import;

typedef struct mr_note {
    mr_label label;
    size_t guard;       /* the offset of its guard bytes (heap/check.h), or 0 */
    size_t children;    /* regions that lie inside the block */
    uint64_t secret[2]; /* of its ticket (share.h), or zero; it stays while the block is pending */
    uint64_t import_byte; /* that its importers lock (import_lock.h), or 0 if it can have none */
    mr_awaited_import awaited;
    bool dmabuf; /* one was made of it */
    /* While the block is live, the further streams that use it. Once it is freed, all that it
     * waits for. The array stays with the note when that is recycled. */
    mr_mark *marks;
    size_t mark_count;
    size_t mark_room;
    struct mr_note *next_spare;
    struct mr_note *next_made;
} mr_note;

/* For these two, `note` may be NULL. */
static inline bool mr_note_exported(const mr_note *note)
{
    return note != NULL && note->secret[0] != 0;
}

static inline uint64_t mr_note_import_byte(const mr_note *note)
{
    return note != NULL ? MR_LOAD(note->import_byte) : 0;
}

/* Refuses a name that does not end within its array. */
moor_status mr_label_check(const moor_label *label);

/* Sets the chosen MOOR_LABEL_* fields. Writers must be serialised. */
void mr_label_write(mr_label *label, const moor_label *from, uint64_t fields);
void mr_label_read(const mr_label *label, moor_label *to);

bool mr_note_has(const mr_note *note, const moor_stream *stream);

/* Makes room for `more` further marks. */
moor_status mr_note_reserve(mr_note *note, size_t more);

#endif
