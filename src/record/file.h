/* The file of a recording: finding one that no other process has, and writing to it.
 *
 * It is never mapped, since a store to a mapping raises SIGBUS once somebody has shortened the
 * file.
 *
 * The caller serialises the calls on a file. Those that return an int give 0 or an errno, which is
 * ESTALE if something else has changed the file's length.
 */
#ifndef MR_RECORD_FILE_H
#define MR_RECORD_FILE_H

#include "base/util.h"
#include "record/format.h"

#include <sys/types.h>

typedef struct mr_record_file {
    uint64_t length;
    int descriptor; /* negative when closed */
    dev_t device;
    ino_t inode;
    mode_t mode;
    char path[PATH_MAX];
} mr_record_file;

/* Makes a pattern absolute, so that it means the same after a change of directory. */
#define MR_RECORD_PATTERN_SIZE (3 * PATH_MAX)
void mr_record_make_absolute(const char *pattern, char absolute[MR_RECORD_PATTERN_SIZE]);

/* `pattern` may hold %p and %%. With `forked`, the name without a process number is the parent's.
 * A recording that began at `keep_since` or later is not replaced, nor is any other kind of file.
 * A name that is no regular file gives ESPIPE. */
int mr_record_file_open(mr_record_file *file, const char *pattern, bool forked,
                        uint64_t keep_since);

/* Whether there is a file at `path` that is neither empty nor a recording. */
bool mr_record_is_other_file(const char *path);

/* Makes a new file at file->path. */
int mr_record_file_create(mr_record_file *file, mode_t mode);

/* Lengthens the file, or overwrites some of it. */
int mr_record_file_append(mr_record_file *file, const void *bytes, size_t size);
int mr_record_file_patch(const mr_record_file *file, const void *bytes, size_t size,
                         uint64_t offset);

/* Lets go of the file without touching it. */
void mr_record_file_close(mr_record_file *file);

#endif
