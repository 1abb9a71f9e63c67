#include "record/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A multiple of every page size, and more than one page. */
#define WINDOW (256 * MR_KIB)
#define NAME_TRIES 1000

bool mr_record_never_map;

/* False if the name is too long. */
static bool expand(const char *pattern, char *path, bool *numbered)
{
    size_t used = 0;
    for (const char *at = pattern; *at != '\0'; at++) {
        if (used + 32 > PATH_MAX)
            return false;
        if (at[0] == '%' && at[1] == 'p') {
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%d", getpid());
            *numbered = true;
            at++;
        } else {
            path[used++] = *at;
            at += at[0] == '%' && at[1] == '%';
        }
    }
    path[used] = '\0';
    return true;
}

static bool overwrites_in_place(int descriptor)
{
    struct statfs facts;
    return fstatfs(descriptor, &facts) == 0 &&
           (facts.f_type == EXT4_SUPER_MAGIC || facts.f_type == XFS_SUPER_MAGIC ||
            facts.f_type == TMPFS_MAGIC || facts.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* The lock lasts as long as the process, and says that the file is taken: EEXIST. Where there are
 * no locks, only a file that this call made is known to be free. */
static int own(mr_record_file *file, bool made)
{
    struct stat facts;
    if (fstat(file->descriptor, &facts) != 0)
        return errno;
    if (!S_ISREG(facts.st_mode))
        return ESPIPE;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || !made))
        return EEXIST;
    file->device = facts.st_dev;
    file->inode = facts.st_ino;
    file->mapped = !mr_record_never_map && overwrites_in_place(file->descriptor);
    return ftruncate(file->descriptor, 0) == 0 ? 0 : errno;
}

/* A program that was started with its standard output closed must not print into the file. */
static int above_standard(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    (void)close(descriptor);
    return moved;
}

static int claim(mr_record_file *file, bool may_replace)
{
    int flags = O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int descriptor = open(file->path, flags | O_EXCL, 0666);
    bool made = descriptor >= 0;
    if (!made && errno == EEXIST && may_replace)
        descriptor = open(file->path, flags, 0666);
    file->descriptor = above_standard(descriptor);
    if (file->descriptor < 0)
        return errno;
    int error = own(file, made);
    if (error != 0) {
        (void)close(file->descriptor);
        file->descriptor = -1;
    }
    return error;
}

int mr_record_file_open(mr_record_file *file, const char *pattern, bool forked)
{
    bool numbered = false;
    *file = (mr_record_file){.descriptor = -1};
    if (!expand(pattern, file->path, &numbered))
        return ENAMETOOLONG;
    int error = forked && !numbered ? EEXIST : claim(file, !numbered);
    size_t length = strlen(file->path);
    if (error == EEXIST && !numbered) {
        length += (size_t)snprintf(file->path + length, PATH_MAX - length, ".%d", getpid());
        error = claim(file, false);
    }
    /* Process numbers repeat: after an exec, in containers, and on other machines. */
    for (int tries = 1; error == EEXIST && tries < NAME_TRIES; tries++) {
        (void)snprintf(file->path + length, PATH_MAX - length, ".%d", tries);
        error = claim(file, false);
    }
    return error;
}

/* A program may close every descriptor, and its next file then gets our number. */
static bool still_ours(const mr_record_file *file, struct stat *facts)
{
    return fstat(file->descriptor, facts) == 0 && facts->st_dev == file->device &&
           facts->st_ino == file->inode;
}

static int may_grow(const mr_record_file *file, uint64_t length)
{
    struct stat facts;
    struct rlimit limit;
    if (!still_ours(file, &facts))
        return EBADF;
    if ((uint64_t)facts.st_size < file->offset)
        return ESTALE;
    /* Going past this limit would raise SIGXFSZ. */
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && length > limit.rlim_cur ? EFBIG : 0;
}

static int write_at(const mr_record_file *file, const char *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = pwrite(file->descriptor, bytes + done, size - done, (off_t)(offset + done));
        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            return wrote == 0 ? ENOSPC : errno;
    }
    return 0;
}

static uint64_t length_of(const mr_record_file *file)
{
    return file->offset + ((uintptr_t)file->at - (uintptr_t)file->window);
}

static void drop_window(mr_record_file *file)
{
    file->offset = length_of(file);
    if (file->window != NULL)
        (void)munmap(file->window, WINDOW);
    file->window = file->at = file->end = NULL;
}

/* Writing zeros takes the room on the disk, and fills the page cache faster than faults do. */
static int take_room(const mr_record_file *file, uint64_t from, uint64_t to)
{
    static char zeros[WINDOW];
    int error = may_grow(file, to);
    return error != 0 ? error : write_at(file, zeros, to - from, from);
}

static int map_next(mr_record_file *file)
{
    uint64_t length = length_of(file);
    uint64_t offset = mr_align_down(length, (size_t)getpagesize());
    int error = take_room(file, length, offset + WINDOW);
    if (error != 0)
        return error;
    char *window =
        mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, (off_t)offset);
    if (window == MAP_FAILED)
        return errno;
#ifdef MADV_POPULATE_WRITE
    /* One call for all the faults, which also reports what would be a SIGBUS. */
    if (madvise(window, WINDOW, MADV_POPULATE_WRITE) != 0 && errno == EFAULT) {
        (void)munmap(window, WINDOW);
        return ENOSPC;
    }
#endif
    drop_window(file);
    file->offset = offset;
    file->window = window;
    file->at = window + (length - offset);
    file->end = window + WINDOW;
    return 0;
}

static int make_buffer(mr_record_file *file)
{
    char *window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (window == MAP_FAILED)
        return errno;
    file->window = file->at = window;
    file->end = window + WINDOW;
    return 0;
}

int mr_record_file_flush(mr_record_file *file)
{
    if (file->mapped || file->at == file->window)
        return 0;
    uint64_t length = length_of(file);
    int error = may_grow(file, length);
    if (error == 0)
        error = write_at(file, file->window, length - file->offset, file->offset);
    if (error == 0) {
        file->offset = length;
        file->at = file->window;
    }
    return error;
}

int mr_record_file_advance(mr_record_file *file)
{
    if (file->mapped)
        return map_next(file);
    return file->window == NULL ? make_buffer(file) : mr_record_file_flush(file);
}

int mr_record_file_settle(mr_record_file *file)
{
    int error = mr_record_file_flush(file);
    drop_window(file);
    if (error != 0 || !file->mapped)
        return error;
    error = may_grow(file, 0);
    return error != 0 || ftruncate(file->descriptor, (off_t)file->offset) == 0 ? error : errno;
}

void mr_record_file_close(mr_record_file *file)
{
    struct stat facts;
    drop_window(file);
    if (still_ours(file, &facts))
        (void)close(file->descriptor);
    file->descriptor = -1;
}
