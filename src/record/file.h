/* The file of a recording: finding one that no other process has, and appending to it.
 *
 * Where it is safe, records go straight into a mapping of the file, so that they survive the
 * process. A store to a mapping raises SIGBUS if the disk has no room for it, so the room is taken
 * first. That is a promise only on file systems that overwrite in place. On all others, records go
 * to a buffer that is written out.
 *
 * The caller serialises all calls. Those that return an int give 0 or an errno.
 */
#ifndef MR_RECORD_FILE_H
#define MR_RECORD_FILE_H

#include "base/util.h"

#include <limits.h>
#include <sys/types.h>

/* What mr_record_file_advance makes room for, at least. */
#define MR_RECORD_ROOM 256

typedef struct mr_record_file {
    /* The next record goes to `at`. Both are NULL when there is no window. */
    char *at;
    char *end;
    char *window;
    uint64_t offset; /* of the window in the file; without one, the file's length */
    bool mapped;
    int descriptor; /* negative when closed */
    dev_t device;
    ino_t inode;
    char path[PATH_MAX];
} mr_record_file;

/* For tests: use the buffer on every file system. */
extern bool mr_record_never_map;

/* `pattern` may hold %p and %%. With `forked`, the name without a process number is the parent's.
 * A name that is no regular file gives ESPIPE. */
int mr_record_file_open(mr_record_file *file, const char *pattern, bool forked);

/* Moves the window on. If that fails, what was left of a mapped one is still there. */
int mr_record_file_advance(mr_record_file *file);

/* Writes out the buffer. A mapping needs nothing. */
int mr_record_file_flush(mr_record_file *file);

/* Ends the file at the last record, and leaves no window. */
int mr_record_file_settle(mr_record_file *file);

/* Lets go of the file without touching it. */
void mr_record_file_close(mr_record_file *file);

#endif
