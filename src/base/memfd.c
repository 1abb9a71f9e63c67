#include "base/memfd.h"

#include "base/bytes.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static moor_status failure(const char *call, int error)
{
    if (error == EMFILE || error == ENFILE)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no file descriptor is left; raise ulimit -n");
    return mr_fail(error == ENOMEM || error == ENOSPC ? MOOR_ERR_OUT_OF_MEMORY
                                                      : MOOR_ERR_UNSUPPORTED,
                   "shareable memory needs %s, which failed with errno %d", call, error);
}

static bool sealed(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
}

moor_status mr_memfd_create(size_t size, bool huge, int *fd)
{
    /* Passing the limit raises SIGXFSZ, which would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "%s of shareable memory would pass the file size limit (ulimit -f) of %s",
                       MR_BYTES(size), MR_BYTES(limit.rlim_cur));
    int file = memfd_create("moorage", MFD_CLOEXEC | MFD_ALLOW_SEALING | (huge ? MFD_HUGETLB : 0));
    if (file < 0)
        return failure("memfd_create", errno);
    /* The last seal keeps an importer from adding one against writing. */
    if (ftruncate(file, (off_t)size) != 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
        int error = errno;
        (void)close(file);
        return failure("a sealed memfd", error);
    }
    *fd = file;
    return MOOR_OK;
}

bool mr_memfd_seal(int fd)
{
    return sealed(fd) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

size_t mr_memfd_page_if_holding(int fd, uint64_t offset, uint64_t size)
{
    struct stat file;
    struct statfs system;
    /* The seal first, or the file could shrink in between. */
    bool holds = sealed(fd) && fstat(fd, &file) == 0 && offset <= (uint64_t)file.st_size &&
                 size <= (uint64_t)file.st_size - offset && fstatfs(fd, &system) == 0;
    return holds ? (size_t)system.f_bsize : 0;
}

moor_status mr_memfd_copy(int fd, int *copy)
{
    int made = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (made < 0)
        return failure("dup", errno == EINVAL ? EMFILE : errno);
    *copy = made;
    return MOOR_OK;
}

static struct flock lock_on(uint64_t offset, uint64_t size, short type)
{
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = (off_t)size};
}

int mr_memfd_reopen(int fd, int access)
{
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    return open(path, access | O_CLOEXEC);
}

bool mr_memfd_lock_opening(int opened, uint64_t offset, uint64_t size)
{
    struct flock lock = lock_on(offset, size, F_RDLCK);
    return fcntl(opened, F_OFD_SETLK, &lock) == 0;
}

int mr_memfd_lock(int fd, int access, uint64_t offset, uint64_t size)
{
    int opened = mr_memfd_reopen(fd, access);
    if (opened < 0 || mr_memfd_lock_opening(opened, offset, size))
        return opened;
    int error = errno;
    (void)close(opened);
    errno = error;
    return -1;
}

bool mr_memfd_locked(int fd, uint64_t offset, uint64_t size)
{
    struct flock lock = lock_on(offset, size, F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
