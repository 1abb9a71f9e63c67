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

#define NAME_TRIES 1000

bool mr_record_never_map;

void mr_record_anchor(const char *pattern, char absolute[MR_RECORD_PATTERN_SIZE])
{
    char folder[PATH_MAX];
    char *to = absolute;
    if (*pattern != '/' && getcwd(folder, sizeof folder) != NULL) {
        for (const char *at = folder; *at != '\0'; at++) {
            if (*at == '%')
                *to++ = '%';
            *to++ = *at;
        }
        *to++ = '/';
    }
    (void)snprintf(to, MR_RECORD_PATTERN_SIZE - (size_t)(to - absolute), "%s", pattern);
}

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

static int may_write(const mr_record_file *file, uint64_t offset, size_t size)
{
    struct stat facts;
    struct rlimit limit;
    if (!still_ours(file, &facts))
        return EBADF;
    if ((uint64_t)facts.st_size < offset)
        return ESTALE;
    /* Going past this limit would raise SIGXFSZ. */
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur ? EFBIG : 0;
}

int mr_record_file_patch(const mr_record_file *file, const void *bytes, size_t size,
                         uint64_t offset)
{
    int error = may_write(file, offset, size);
    for (size_t done = 0; error == 0 && done < size;) {
        ssize_t wrote = pwrite(file->descriptor, (const char *)bytes + done, size - done,
                               (off_t)(offset + done));
        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            error = wrote == 0 ? ENOSPC : errno;
    }
    return error;
}

int mr_record_file_append(mr_record_file *file, const void *bytes, size_t size)
{
    int error = mr_record_file_patch(file, bytes, size, file->length);
    if (error == 0)
        file->length += size;
    return error;
}

/* One call takes all the faults, and reports what would be a SIGBUS. Older kernels lack it. */
static bool is_writable(char *base, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    return madvise(base, size, MADV_POPULATE_WRITE) == 0 || errno != EFAULT;
#else
    return base != NULL && size != 0;
#endif
}

int mr_record_window_open(mr_record_file *file, size_t size, mr_record_window *window)
{
    /* Writing these takes the room on the disk, and fills the page cache faster than faults do. */
    static char zeros[MR_RECORD_LARGEST_WINDOW];
    uint64_t offset = mr_align_down(file->length, (size_t)getpagesize());
    size_t span = file->length - offset + size;
    int error = mr_record_file_append(file, zeros, size);
    if (error != 0)
        return error;
    int access = PROT_READ | PROT_WRITE;
    char *base = file->mapped
                     ? mmap(NULL, span, access, MAP_SHARED, file->descriptor, (off_t)offset)
                     : mmap(NULL, span, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return errno;
    if (!is_writable(base, span)) {
        (void)munmap(base, span);
        return ENOSPC;
    }
    char *start = base + span - size;
    *window = (mr_record_window){start, base + span, start, base, offset};
    return 0;
}

int mr_record_window_flush(const mr_record_file *file, mr_record_window *window)
{
    char *from = window->flushed;
    if (window->at == from || file->mapped)
        return 0;
    window->flushed = window->at;
    return mr_record_file_patch(file, from, (size_t)(window->at - from),
                                window->offset + (uint64_t)(from - window->base));
}

void mr_record_window_drop(mr_record_window *window)
{
    if (window->base != NULL)
        (void)munmap(window->base, (size_t)(window->end - window->base));
    *window = (mr_record_window){0};
}

void mr_record_file_close(mr_record_file *file)
{
    struct stat facts;
    if (still_ours(file, &facts))
        (void)close(file->descriptor);
    file->descriptor = -1;
}
