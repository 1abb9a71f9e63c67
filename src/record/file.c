#include "record/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_TRIES 1000

void mr_record_make_absolute(const char *pattern, char absolute[MR_RECORD_PATTERN_SIZE])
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

/* A program that was started with its standard output closed must not print into the file. */
static int above_standard(int descriptor)
{
    if (descriptor < 0 || descriptor > STDERR_FILENO)
        return descriptor;
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    (void)close(descriptor);
    return moved;
}

static int open_regular(mr_record_file *file, int flags, mode_t mode)
{
    struct stat info;
    flags |= O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    int descriptor = above_standard(open(file->path, flags, mode));
    if (descriptor < 0)
        return errno;
    if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
        (void)close(descriptor);
        return ESPIPE;
    }
    file->descriptor = descriptor;
    file->length = 0;
    file->device = info.st_dev;
    file->inode = info.st_ino;
    file->mode = info.st_mode;
    return 0;
}

int mr_record_file_create(mr_record_file *file, mode_t mode)
{
    return open_regular(file, O_EXCL, mode);
}

bool mr_record_is_other_file(const char *path)
{
    char head[sizeof MR_RECORD_MAGIC - 1];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    ssize_t got = pread(descriptor, head, sizeof head, 0);
    (void)close(descriptor);
    return got > 0 && memcmp(head, MR_RECORD_MAGIC, (size_t)got) != 0;
}

/* EEXIST if the file is to be kept. A recording's journal goes with it. */
static int replace(const mr_record_file *file, uint64_t keep_since)
{
    mr_record_header old;
    char journal[PATH_MAX];
    if (mr_record_is_other_file(file->path))
        return EEXIST;
    if (pread(file->descriptor, &old, sizeof old, 0) == sizeof old &&
        memcmp(old.magic, MR_RECORD_MAGIC, sizeof old.magic) == 0) {
        if (old.began >= keep_since)
            return EEXIST;
        if (mr_record_journal_path(file->path, &old, journal))
            (void)unlink(journal);
    }
    return ftruncate(file->descriptor, 0) == 0 ? 0 : errno;
}

/* The lock lasts as long as the process, and says that the file is taken: EEXIST. Where there are
 * no locks, only a file that this call made is known to be free. */
static int claim(mr_record_file *file, bool may_replace, uint64_t keep_since)
{
    int error = mr_record_file_create(file, 0666);
    bool made = error == 0;
    if (error == EEXIST && may_replace)
        error = open_regular(file, 0, 0666);
    if (error != 0)
        return error;
    bool taken = flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || !made);
    error = taken ? EEXIST : replace(file, keep_since);
    if (error != 0)
        mr_record_file_close(file);
    return error;
}

int mr_record_file_open(mr_record_file *file, const char *pattern, bool forked, uint64_t keep_since)
{
    bool numbered = false;
    *file = (mr_record_file){.descriptor = -1};
    if (!expand(pattern, file->path, &numbered))
        return ENAMETOOLONG;
    int error = forked && !numbered ? EEXIST : claim(file, !numbered, keep_since);
    size_t length = strlen(file->path);
    if (error == EEXIST && !numbered) {
        length += (size_t)snprintf(file->path + length, PATH_MAX - length, ".%d", getpid());
        error = claim(file, false, 0);
    }
    /* Process numbers repeat: after an exec, in containers, and on other machines. */
    for (int tries = 1; error == EEXIST && tries < NAME_TRIES; tries++) {
        (void)snprintf(file->path + length, PATH_MAX - length, ".%d", tries);
        error = claim(file, false, 0);
    }
    return error;
}

/* A program may close every descriptor, and its next file then gets our number. */
static bool still_ours(const mr_record_file *file, struct stat *info)
{
    return fstat(file->descriptor, info) == 0 && info->st_dev == file->device &&
           info->st_ino == file->inode;
}

static int may_write(const mr_record_file *file, uint64_t offset, size_t size)
{
    struct stat info;
    struct rlimit limit;
    if (!still_ours(file, &info))
        return EBADF;
    if ((uint64_t)info.st_size != file->length)
        return ESTALE;
    /* Going past this limit would raise SIGXFSZ. */
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur ? EFBIG : 0;
}

static int write_all(const mr_record_file *file, const void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t wrote = pwrite(file->descriptor, (const char *)bytes + done, size - done,
                               (off_t)(offset + done));
        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            return wrote == 0 ? ENOSPC : errno;
    }
    return 0;
}

int mr_record_file_patch(const mr_record_file *file, const void *bytes, size_t size,
                         uint64_t offset)
{
    int error = may_write(file, offset, size);
    return error != 0 ? error : write_all(file, bytes, size, offset);
}

/* If the file is shortened just after the check, a write at the old end would restore its length
 * and hide that from the next check. With O_APPEND, Linux writes at the real end. */
int mr_record_file_append(mr_record_file *file, const void *bytes, size_t size)
{
    int error = may_write(file, file->length, size);
    if (error != 0)
        return error;
    (void)fcntl(file->descriptor, F_SETFL, O_APPEND);
    error = write_all(file, bytes, size, file->length);
    if (fcntl(file->descriptor, F_SETFL, 0) != 0)
        return errno;
    if (error == 0)
        file->length += size;
    else
        (void)!ftruncate(file->descriptor, (off_t)file->length);
    return error;
}

void mr_record_file_close(mr_record_file *file)
{
    struct stat info;
    if (still_ours(file, &info))
        (void)close(file->descriptor);
    file->descriptor = -1;
}
