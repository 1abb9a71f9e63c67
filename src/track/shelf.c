#include "track/shelf.h"

#include "base/meta.h"

#define FIRST_SHIFT (64 - 10)

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

/* A reader in the old table may lose its way. It then finds nothing, and tries again. */
static moor_status grow(mr_shelf *shelf)
{
    mr_slab *old = shelf->tables;
    unsigned shift = old == NULL ? FIRST_SHIFT : shelf->shift - 1;
    size_t count = bucket_count(shift);
    mr_block **buckets = mr_slab_add(&shelf->tables, count * sizeof(void *));
    if (buckets == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 0; old != NULL && i < count / 2; i++) {
        for (mr_block *block = shelf->buckets[i], *next; block != NULL; block = next) {
            mr_block **bucket = &buckets[mr_shelf_slot(block->start, shift)];
            next = block->next;
            MR_STORE(block->next, *bucket);
            *bucket = block;
        }
    }
    MR_STORE(shelf->buckets, buckets);
    MR_STORE(shelf->shift, shift);
    /* Short chains are cheap to have while the table is small. */
    shelf->room = count <= 1 << 16 ? count / 4 : count / 8 * 5;
    if (old != NULL)
        mr_slab_discard(old);
    return MOOR_OK;
}

moor_status mr_shelf_reserve(mr_shelf *shelf)
{
    if (shelf->sequence % MR_SEQUENCE_RUN == 0)
        shelf->sequence =
            __atomic_fetch_add(shelf->sequences, MR_SEQUENCE_RUN, __ATOMIC_RELAXED) + 1;
    return shelf->count < shelf->room ? MOOR_OK : grow(shelf);
}

void mr_shelf_destroy(mr_shelf *shelf)
{
    while (shelf->notes != NULL) {
        mr_note *note = shelf->notes;
        shelf->notes = note->next_made;
        mr_meta_free(note->marks);
        mr_meta_free(note);
    }
    mr_slabs_destroy(&shelf->tables);
}

mr_block *mr_shelf_next(const mr_shelf *shelf, const mr_block *block)
{
    if (block != NULL && block->next != NULL)
        return block->next;
    size_t slot = block == NULL ? 0 : mr_shelf_slot(block->start, shelf->shift) + 1;
    for (; shelf->count != 0 && slot < bucket_count(shelf->shift); slot++) {
        if (shelf->buckets[slot] != NULL)
            return shelf->buckets[slot];
    }
    return NULL;
}

mr_note *mr_shelf_new_note(mr_shelf *shelf)
{
    mr_note *note = shelf->spare_notes;
    if (note != NULL) {
        shelf->spare_notes = note->next_spare;
        return note;
    }
    note = mr_meta_alloc(sizeof *note);
    if (note != NULL) {
        note->next_made = shelf->notes;
        shelf->notes = note;
    }
    return note;
}

void mr_shelf_drop_note(mr_shelf *shelf, mr_note *note)
{
    mr_label_write(&note->label, &(moor_label){0}, MOOR_LABEL_ALL);
    note->mark_count = 0;
    note->guard = note->children = 0;
    note->secret[0] = note->secret[1] = 0;
    MR_STORE(note->import_byte, 0);
    note->dmabuf = false;
    note->next_spare = shelf->spare_notes;
    shelf->spare_notes = note;
}

mr_note *mr_shelf_note(mr_shelf *shelf, mr_block *block)
{
    if (block->link == NULL)
        MR_STORE(block->link, mr_shelf_new_note(shelf));
    return block->link;
}
