#include "base/slab.h"

#include "base/meta.h"

#include <sys/mman.h>

/* From this size on a chunk has a mapping of its own. */
#define MAPPED (256 * MR_KIB)
#define HUGE_PAGE (2 * MR_MIB)

/* Lookups land at random in these chunks, so huge pages save them a page walk each. */
static void *map_dense(size_t size)
{
    if (size % HUGE_PAGE != 0)
        return mr_meta_map(size);
    char *mapped = mr_meta_map(size + HUGE_PAGE);
    if (mapped == NULL)
        return NULL;
    size_t lead = mr_align_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
    if (lead != 0)
        mr_meta_unmap(mapped, lead);
    mr_meta_unmap(mapped + lead + size, HUGE_PAGE - lead);
    (void)madvise(mapped + lead, size, MADV_HUGEPAGE);
    return mapped + lead;
}

void *mr_slab_add(mr_slab **list, size_t size)
{
    mr_slab *slab = mr_meta_alloc(sizeof *slab);
    if (slab == NULL)
        return NULL;
    slab->memory = size >= MAPPED ? map_dense(size) : mr_meta_alloc(size);
    if (slab->memory == NULL) {
        mr_meta_free(slab);
        return NULL;
    }
    slab->size = size;
    slab->next = *list;
    *list = slab;
    return slab->memory;
}

void *mr_slab_carve(mr_slab **list, size_t size)
{
    const mr_slab *last = *list;
    if ((last == NULL || last->carved + size > last->size) &&
        mr_slab_add(list, last != NULL ? mr_min(2 * last->size, HUGE_PAGE)
                                       : (size_t)2 << mr_highest_bit(size - 1)) == NULL)
        return NULL;
    (*list)->carved += size;
    return (char *)(*list)->memory + (*list)->carved - size;
}

void mr_slab_discard(mr_slab *slab)
{
    if (slab->size >= MAPPED)
        mr_meta_discard(slab->memory, slab->size);
}

void mr_slabs_destroy(mr_slab **list)
{
    while (*list != NULL) {
        mr_slab *slab = *list;
        *list = slab->next;
        if (slab->size >= MAPPED)
            mr_meta_unmap(slab->memory, slab->size);
        else
            mr_meta_free(slab->memory);
        mr_meta_free(slab);
    }
}
