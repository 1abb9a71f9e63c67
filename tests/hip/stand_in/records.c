/* The descriptors that 7.14 holds, and the order in which mappings were made. */
#include "inside.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct descriptor {
    int fd;
    ino_t file; /* that it must still name when access is set */
    bool imported;
    bool exported;
    size_t holders;
} descriptor;

/* A page's handle or, if it has a size, a mapping. */
typedef struct holder {
    uintptr_t key;
    size_t size;
    descriptor *of; /* NULL for a mapping of a page that has none */
    struct holder *older;
} holder;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list and all in it */
static holder *newest;

static ino_t file_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static void *zeroed(size_t size)
{
    void *fresh = calloc(1, size);
    if (fresh == NULL)
        abort();
    return fresh;
}

static void add(uintptr_t key, size_t size, descriptor *of)
{
    holder *fresh = zeroed(sizeof *fresh);
    *fresh = (holder){key, size, of, newest};
    newest = fresh;
    if (of != NULL)
        of->holders++;
}

static holder **find(uintptr_t key, bool mapping)
{
    holder **link = &newest;
    while (*link != NULL && ((*link)->key != key || ((*link)->size != 0) != mapping))
        link = &(*link)->older;
    return link;
}

/* False if it has closed a descriptor that was not open. */
static bool drop(holder **link)
{
    holder *old = *link;
    descriptor *of = old->of;
    bool sound = true;
    *link = old->older;
    free(old);
    if (of != NULL && --of->holders == 0) {
        if (!of->imported || quirks.import == KEEPS_AND_CLOSES)
            sound = close(of->fd) == 0;
        free(of);
    }
    return sound;
}

static void forget(const char *call, uintptr_t key, bool mapping)
{
    (void)pthread_mutex_lock(&lock);
    holder **link = find(key, mapping);
    bool sound = *link == NULL || drop(link);
    (void)pthread_mutex_unlock(&lock);
    if (!sound)
        (void)stand_in_breach(0, call, "closes a descriptor that the caller has closed");
}

void reset_records(void)
{
    while (newest != NULL)
        (void)drop(&newest);
}

void note_page(mr_hip_page page, int fd, bool imported)
{
    descriptor *fresh = zeroed(sizeof *fresh);
    *fresh = (descriptor){.fd = fd, .file = file_of(fd), .imported = imported};
    (void)pthread_mutex_lock(&lock);
    add((uintptr_t)page, 0, fresh);
    (void)pthread_mutex_unlock(&lock);
}

void note_release(mr_hip_page page)
{
    forget("hipMemRelease", (uintptr_t)page, false);
}

void note_mapping(uintptr_t address, size_t size, mr_hip_page page)
{
    (void)pthread_mutex_lock(&lock);
    const holder *handle = *find((uintptr_t)page, false);
    if (handle != NULL || quirks.sums_oldest_first || quirks.sums_newest_first)
        add(address, size, handle != NULL ? handle->of : NULL);
    (void)pthread_mutex_unlock(&lock);
}

void note_unmapping(uintptr_t address)
{
    forget("hipMemUnmap", address, true);
}

int held_descriptor(mr_hip_page page, int file)
{
    (void)pthread_mutex_lock(&lock);
    const holder *handle = *find((uintptr_t)page, false);
    if (handle == NULL)
        abort();
    descriptor *of = handle->of;
    if (!of->exported)
        of->file = file_of(dup2(file, of->fd));
    of->exported = true;
    int fd = of->fd;
    (void)pthread_mutex_unlock(&lock);
    (void)close(file);
    return fd;
}

bool descriptors_are_intact(uintptr_t address, size_t size)
{
    bool intact = true;
    (void)pthread_mutex_lock(&lock);
    for (const holder *each = newest; each != NULL; each = each->older) {
        if (each->size != 0 && each->key - address < size && each->of != NULL)
            intact &= file_of(each->of->fd) == each->of->file;
    }
    (void)pthread_mutex_unlock(&lock);
    return intact;
}

bool sums_up_to(size_t size)
{
    size_t all = 0;
    size_t newer = 0;
    bool met = false;
    (void)pthread_mutex_lock(&lock);
    for (const holder *each = newest; each != NULL; each = each->older)
        all += each->size;
    for (const holder *each = newest; each != NULL; each = each->older) {
        met |= (quirks.sums_oldest_first ? all - newer : newer + each->size) == size;
        newer += each->size;
    }
    (void)pthread_mutex_unlock(&lock);
    return met;
}
