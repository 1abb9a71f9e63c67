#include "track/block_table.h"

#include "base/meta.h"

#define FIRST_SHIFT (64 - 10)

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

static void set_shift(mr_block_table *table, unsigned shift)
{
    size_t count = bucket_count(shift);
    MR_STORE(table->shift, shift);
    /* Short chains are cheap to have while the table is small. */
    table->room = count <= 1 << 16 ? count / 4 : count / 8 * 5;
}

/* A reader may lose its way meanwhile. It then finds nothing, and tries again. A table that has
 * shrunk grows in place: bucket i goes to 2i and 2i + 1, so the highest are split first. */
static moor_status grow(mr_block_table *table)
{
    mr_slab *old = table->tables;
    unsigned shift = old == NULL ? FIRST_SHIFT : table->shift - 1;
    size_t count = bucket_count(shift);
    size_t size = count * sizeof(void *);
    mr_block **buckets =
        old != NULL && old->size >= size ? table->buckets : mr_slab_add(&table->tables, size);
    if (buckets == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = count / 2; old != NULL && i-- > 0;) {
        mr_block *block = table->buckets[i];
        MR_STORE(table->buckets[i], NULL);
        for (mr_block *next; block != NULL; block = next) {
            mr_block **bucket = &buckets[mr_block_table_slot(block->start, shift)];
            next = block->next;
            MR_STORE(block->next, *bucket);
            MR_STORE(*bucket, block);
        }
    }
    MR_STORE(table->buckets, buckets);
    set_shift(table, shift);
    if (old != NULL && old != table->tables)
        mr_slab_discard(old);
    return MOOR_OK;
}

/* The buckets stay where they are, since a reader may still have the former shift. */
void mr_block_table_shrink(mr_block_table *table)
{
    if (table->tables == NULL)
        return;
    set_shift(table, FIRST_SHIFT);
    mr_slab_discard(table->tables);
}

moor_status mr_block_table_reserve(mr_block_table *table)
{
    if (table->sequence % MR_SEQUENCE_RUN == 0)
        table->sequence =
            __atomic_fetch_add(table->sequences, MR_SEQUENCE_RUN, __ATOMIC_RELAXED) + 1;
    return table->count < table->room ? MOOR_OK : grow(table);
}

void mr_block_table_destroy(mr_block_table *table)
{
    while (table->extras != NULL) {
        mr_extra *extra = table->extras;
        table->extras = extra->next_made;
        mr_meta_free(extra->points);
        mr_meta_free(extra);
    }
    mr_slabs_destroy(&table->tables);
}

mr_block *mr_block_table_next(const mr_block_table *table, const mr_block *block)
{
    if (block != NULL && block->next != NULL)
        return block->next;
    size_t slot = block == NULL ? 0 : mr_block_table_slot(block->start, table->shift) + 1;
    for (; table->count != 0 && slot < bucket_count(table->shift); slot++) {
        if (table->buckets[slot] != NULL)
            return table->buckets[slot];
    }
    return NULL;
}

mr_extra *mr_block_table_new_extra(mr_block_table *table)
{
    mr_extra *extra = table->spare_extras;
    if (extra != NULL) {
        table->spare_extras = extra->next_spare;
        return extra;
    }
    extra = mr_meta_alloc(sizeof *extra);
    if (extra != NULL) {
        extra->next_made = table->extras;
        table->extras = extra;
    }
    return extra;
}

void mr_block_table_drop_extra(mr_block_table *table, mr_extra *extra)
{
    mr_label_write(&extra->label, &(moor_label){0}, MOOR_LABEL_ALL);
    extra->point_count = 0;
    extra->guard = extra->children = 0;
    extra->secret[0] = extra->secret[1] = 0;
    MR_STORE(extra->import_byte, 0);
    MR_STORE(extra->spilled, 0);
    MR_STORE(extra->used, false);
    extra->dmabuf = false;
    extra->next_spare = table->spare_extras;
    table->spare_extras = extra;
}

mr_extra *mr_block_table_extra(mr_block_table *table, mr_block *block)
{
    if (block->link == NULL)
        MR_STORE(block->link, mr_block_table_new_extra(table));
    return block->link;
}
