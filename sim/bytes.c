/* The bytes of device memory, in chunks. One that nobody has written does not exist and reads as
 * zeros, and one that was last filled whole is just that byte. */
#include "sim/region.h"

#include <stdlib.h>
#include <string.h>

#define CHUNK (64 * MR_KIB)

typedef struct chunk {
    mr_span span;
    uint8_t *data; /* NULL while every byte is `byte` */
    uint8_t byte;
} chunk;

static size_t rest_of_chunk(size_t offset, size_t size)
{
    return mr_min(size, CHUNK - offset % CHUNK);
}

static chunk *chunk_for(mr_sim *sim, mr_sim_page *page, size_t offset)
{
    chunk *found = (chunk *)mr_span_at(page->chunks, offset);
    if (found == NULL && (found = mr_sim_new(sim, sizeof *found)) != NULL) {
        found->span.start = mr_align_down(offset, CHUNK);
        found->span.end = mr_min(found->span.start + CHUNK, page->size);
        mr_span_insert(&page->chunks, &found->span);
    }
    return found;
}

/* Where the byte at `offset` may be written, or NULL. */
static uint8_t *spell_out(mr_sim *sim, chunk *part, size_t offset)
{
    if (part == NULL)
        return NULL;
    if (part->data == NULL) {
        size_t size = part->span.end - part->span.start;
        part->data = mr_sim_resize(sim, NULL, size);
        if (part->data == NULL)
            return NULL;
        memset(part->data, part->byte, size);
    }
    return part->data + offset % CHUNK;
}

static void fill_page(mr_sim *sim, mr_sim_page *page, size_t offset, uint8_t byte, size_t size)
{
    for (size_t step; size > 0; offset += step, size -= step) {
        step = rest_of_chunk(offset, size);
        chunk *part = chunk_for(sim, page, offset);
        if (part != NULL && step == part->span.end - part->span.start) {
            free(part->data);
            part->data = NULL;
            part->byte = byte;
            continue;
        }
        uint8_t *to = spell_out(sim, part, offset);
        if (to != NULL)
            memset(to, byte, step);
    }
}

void mr_sim_bytes_fill(mr_sim *sim, mr_sim_place to, uint8_t byte, size_t size)
{
    if (to.page != NULL)
        fill_page(sim, to.page, to.at, byte, size);
    else
        memset((void *)to.at, byte, size);
}

static void store(mr_sim *sim, mr_sim_place to, const uint8_t *from, size_t size)
{
    if (to.page == NULL) {
        memmove((void *)to.at, from, size);
        return;
    }
    for (size_t step; size > 0; to.at += step, from += step, size -= step) {
        step = rest_of_chunk(to.at, size);
        uint8_t *data = spell_out(sim, chunk_for(sim, to.page, to.at), to.at);
        if (data != NULL)
            memmove(data, from, step);
    }
}

void mr_sim_bytes_copy(mr_sim *sim, mr_sim_place to, mr_sim_place from, size_t size)
{
    if (from.page == NULL) {
        store(sim, to, (const uint8_t *)from.at, size);
        return;
    }
    for (size_t step; size > 0; to.at += step, from.at += step, size -= step) {
        step = rest_of_chunk(from.at, size);
        const chunk *part = (const chunk *)mr_span_at(from.page->chunks, from.at);
        if (part != NULL && part->data != NULL)
            store(sim, to, part->data + from.at % CHUNK, step);
        else
            mr_sim_bytes_fill(sim, to, part != NULL ? part->byte : 0, step);
    }
}

void mr_sim_page_free(mr_sim *sim, mr_sim_page *page)
{
    while (page->chunks != NULL) {
        chunk *part = (chunk *)page->chunks;
        mr_span_remove(&page->chunks, &part->span);
        free(part->data);
        free(part);
    }
    mr_sim_shadow_forget(sim, &page->shadow, 0, page->size);
    free(page);
}
