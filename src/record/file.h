/* The file of a recording: finding one that no other process has, and adding windows to it.
 *
 * Where it is safe, records go straight into a mapping of the file, so that they survive the
 * process. A store to a mapping raises SIGBUS if the disk has no room for it, so the room is taken
 * first. That is a promise only on file systems that overwrite in place. On all others, records go
 * to a buffer that is written out.
 *
 * The caller serialises the calls that change a file, and those on each window. Those that return
 * an int give 0 or an errno.
 */
#ifndef MR_RECORD_FILE_H
#define MR_RECORD_FILE_H

#include "base/util.h"

#include <limits.h>
#include <sys/types.h>

/* Unmapping a window interrupts every core that runs the process, so they are few and large. */
#define MR_RECORD_LARGEST_WINDOW MR_MIB

typedef struct mr_record_file {
    uint64_t length;
    bool mapped;
    int descriptor; /* negative when closed */
    dev_t device;
    ino_t inode;
    char path[PATH_MAX];
} mr_record_file;

/* A part of the file, zero at first, that is filled from its start. All zero is no window. */
typedef struct mr_record_window {
    char *at; /* where the next record goes */
    char *end;
    char *flushed;
    char *base;      /* of the mapping, which may begin before the window */
    uint64_t offset; /* of `base` in the file */
} mr_record_window;

/* For tests: use the buffer on every file system. */
extern bool mr_record_never_map;

/* Makes a pattern absolute, so that it means the same after a change of directory. */
#define MR_RECORD_PATTERN_SIZE (3 * PATH_MAX)
void mr_record_anchor(const char *pattern, char absolute[MR_RECORD_PATTERN_SIZE]);

/* `pattern` may hold %p and %%. With `forked`, the name without a process number is the parent's.
 * A name that is no regular file gives ESPIPE. */
int mr_record_file_open(mr_record_file *file, const char *pattern, bool forked);

/* Lengthens the file, or overwrites some of it. */
int mr_record_file_append(mr_record_file *file, const void *bytes, size_t size);
int mr_record_file_patch(const mr_record_file *file, const void *bytes, size_t size,
                         uint64_t offset);

/* Lengthens the file by a new window. */
int mr_record_window_open(mr_record_file *file, size_t size, mr_record_window *window);

/* Writes out what is new in a buffer. A mapping needs nothing. */
int mr_record_window_flush(const mr_record_file *file, mr_record_window *window);

/* Does not flush. */
void mr_record_window_drop(mr_record_window *window);

/* Lets go of the file without touching it. */
void mr_record_file_close(mr_record_file *file);

#endif
