#include "base/cow.h"

#include "base/lock.h"

#include <sys/mman.h>

/* Guards the list and its private mappings. Innermost, and held across a fork. */
static mr_mutex lock;
static mr_cow *first;
static uint64_t forks;

void mr_cow_add(mr_cow *cow, uintptr_t base, size_t size, int fd, uint64_t offset)
{
    mr_mutex_lock(&lock);
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, fd, (off_t)offset);
    if (mapping != MAP_FAILED) {
        *cow = (mr_cow){base, size, mapping, first, &first};
        if (first != NULL)
            first->link = &cow->next;
        first = cow;
    }
    mr_mutex_unlock(&lock);
}

static void unlist(mr_cow *cow)
{
    *cow->link = cow->next;
    if (cow->next != NULL)
        cow->next->link = cow->link;
    *cow = (mr_cow){0};
}

void mr_cow_remove(mr_cow *cow)
{
    mr_mutex_lock(&lock);
    if (cow->private_mapping != NULL) {
        (void)munmap(cow->private_mapping, cow->size);
        unlist(cow);
    }
    mr_mutex_unlock(&lock);
}

uint64_t mr_cow_forks(void)
{
    mr_mutex_lock(&lock);
    uint64_t count = forks;
    mr_mutex_unlock(&lock);
    return count;
}

void mr_cow_before_fork(void)
{
    mr_mutex_lock(&lock);
    forks++;
}

void mr_cow_after_fork(bool in_child)
{
    for (; in_child && first != NULL; unlist(first)) {
        if (mprotect(first->private_mapping, first->size, PROT_READ | PROT_WRITE) == 0)
            (void)mremap(first->private_mapping, first->size, first->size,
                         MREMAP_MAYMOVE | MREMAP_FIXED, (void *)first->base);
    }
    mr_mutex_unlock(&lock);
}
