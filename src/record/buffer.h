/* The sections of a recording while they are being filled.
 *
 * A buffer lies in a mapping of the journal, a hidden file beside the recording, so what has not
 * been flushed survives the process. A store to a mapping raises SIGBUS if the disk has no room for
 * it, so the room is taken first. That is a promise only on file systems that overwrite in place.
 * On all others, and where the journal cannot be made, a buffer is plain memory.
 *
 * The caller serialises these calls with those on the recording. Those that return an int give 0 or
 * an errno.
 */
#ifndef MR_RECORD_BUFFER_H
#define MR_RECORD_BUFFER_H

#include "record/file.h"

/* All zero is no buffer. */
typedef struct mr_record_buffer {
    char *at; /* where the next record goes */
    char *end;
    char *flushed;
    mr_record_slot *slot;
} mr_record_buffer;

#define MR_RECORD_LARGEST_BUFFER sizeof(((mr_record_slot *)NULL)->bytes)

/* For tests: do without the journal on every file system. */
extern bool mr_record_no_journal;

/* Names the journal of a new recording, if it can have one. The first buffer makes the file. */
void mr_record_journal_init(mr_record_file *journal, const mr_record_file *recording,
                            const mr_record_header *header);

/* Buffers in it stay usable. */
void mr_record_journal_remove(mr_record_file *journal);

/* Lengthens the recording by a section of zeros, for which a new or flushed buffer then stands.
 * `journal` may be NULL. */
int mr_record_buffer_advance(mr_record_buffer *buffer, size_t size, mr_record_file *recording,
                             mr_record_file *journal);

int mr_record_buffer_flush(mr_record_buffer *buffer, const mr_record_file *recording);

/* Does not flush. */
void mr_record_buffer_release(mr_record_buffer *buffer);

#endif
