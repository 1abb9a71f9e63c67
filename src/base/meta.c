#include "base/meta.h"

#include "base/status.h"
#include "base/util.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef MR_TEST_SWITCHES
bool (*mr_meta_gate)(size_t size);
#define ALLOWED(size) (mr_meta_gate == NULL || mr_meta_gate(size))
#else
#define ALLOWED(size) true
#endif

static void *exhausted(size_t size)
{
    mr_set_message("out of host memory for %zu bytes of bookkeeping", size);
    return NULL;
}

void *mr_meta_alloc(size_t size)
{
    size_t rounded = mr_align_up(mr_max(size, 1), MR_CACHE_LINE);
    void *pointer = ALLOWED(size) ? aligned_alloc(MR_CACHE_LINE, rounded) : NULL;
    return pointer != NULL ? memset(pointer, 0, rounded) : exhausted(size);
}

void mr_meta_free(void *pointer)
{
    free(pointer);
}

void *mr_meta_map(size_t size)
{
    if (!ALLOWED(size))
        return exhausted(size);
    void *pointer = mmap(NULL, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pointer == MAP_FAILED)
        return exhausted(size);
    /* A huge page would turn one written word into 2 MiB of RAM. */
    (void)madvise(pointer, size, MADV_NOHUGEPAGE);
    return pointer;
}

void mr_meta_unmap(void *pointer, size_t size)
{
    if (pointer != NULL)
        (void)munmap(pointer, size);
}

void mr_meta_discard(void *pointer, size_t size)
{
    (void)madvise(pointer, size, MADV_DONTNEED);
}
