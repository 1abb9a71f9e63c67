#include "track/import_lock.h"

#include "base/memfd.h"
#include "base/status.h"
#include "base/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FILE_NAME "moorage-imports"

/* ---- Fork ---- */

/* Held across a fork, and while a mapping is not yet kept from children. Innermost. */
static mr_mutex fork_lock;
static bool in_use;

void mr_import_lock_expect(void)
{
    mr_mutex_lock(&fork_lock);
    in_use = true;
    mr_mutex_unlock(&fork_lock);
}

/* They are found by name, since one can arrive inside a call that blocks, across which no lock
 * could be held to list it. */
static void close_inherited(void)
{
    static const char wanted[] = "/memfd:" FILE_NAME " ";
    char target[sizeof wanted - 1];
    DIR *folder = opendir("/proc/self/fd");
    if (folder == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target) == sizeof target &&
            memcmp(target, wanted, sizeof target) == 0)
            (void)close((int)strtol(entry->d_name, NULL, 10));
    }
    (void)closedir(folder);
}

static void before_fork(void)
{
    mr_mutex_lock(&fork_lock);
}

static void in_parent(void)
{
    mr_mutex_unlock(&fork_lock);
}

static void in_child(void)
{
    if (in_use)
        close_inherited();
    in_use = false;
    mr_mutex_unlock(&fork_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(before_fork, in_parent, in_child);
}

/* ---- The exporter ---- */

static moor_status failure(const char *call)
{
    int error = errno;
    if (error == EMFILE || error == ENFILE)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "no file descriptor is left; raise ulimit -n");
    return mr_fail(error == ENOMEM || error == ENOLCK ? MOOR_ERR_OUT_OF_MEMORY
                                                      : MOOR_ERR_UNSUPPORTED,
                   "sharing needs %s, which failed with errno %d", call, error);
}

moor_status mr_import_lock_take(const mr_import_locks *locks, uint64_t byte, int *fd)
{
    int opened = mr_memfd_lock(locks->file, O_RDONLY, byte, 1);
    if (opened < 0)
        return failure("locking it through /proc");
    *fd = opened;
    return MOOR_OK;
}

bool mr_import_lock_held(const mr_import_locks *locks, uint64_t byte)
{
    return mr_memfd_locked(locks->file, byte, 1);
}

static moor_status open_and_try(mr_import_locks *locks)
{
    int trial = -1;
    locks->file = memfd_create(FILE_NAME, MFD_CLOEXEC);
    if (locks->file < 0)
        return failure("memfd_create");
    /* Nothing reads it, but an emulator may refuse to map what lies wholly past the end. */
    moor_status status = ftruncate(locks->file, (off_t)mr_system_page()) == 0
                             ? mr_import_lock_take(locks, 0, &trial)
                             : failure("ftruncate");
    MR_STORE(locks->open, status == MOOR_OK);
    (void)close(locks->open ? trial : locks->file);
    return status;
}

moor_status mr_import_locks_open(mr_import_locks *locks)
{
    mr_import_lock_expect();
    mr_mutex_lock(&locks->lock);
    moor_status status = locks->open ? MOOR_OK : open_and_try(locks);
    mr_mutex_unlock(&locks->lock);
    return status;
}

void mr_import_locks_close(mr_import_locks *locks)
{
    if (locks->open)
        (void)close(locks->file);
}

/* ---- The importer ---- */

static moor_status map(int fd, bool inherited, void **mapping)
{
    void *page = mmap(NULL, mr_system_page(), PROT_NONE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return failure("a mapping of the exporter's lock");
    if (!inherited && madvise(page, mr_system_page(), MADV_DONTFORK) != 0) {
        moor_status status = failure("MADV_DONTFORK");
        mr_import_lock_release(page);
        return status;
    }
    *mapping = page;
    return MOOR_OK;
}

moor_status mr_import_lock_keep(int fd, bool inherited, void **mapping)
{
    mr_mutex_lock(&fork_lock);
    moor_status status = map(fd, inherited, mapping);
    mr_mutex_unlock(&fork_lock);
    return status;
}

void mr_import_lock_release(void *mapping)
{
    if (mapping != NULL)
        (void)munmap(mapping, mr_system_page());
}
