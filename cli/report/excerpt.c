#include "report/excerpt.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

/* Beside its text, a string has rows in the rests. */
#define STRING_COST 64
#define LEFT_OUT 1
#define GRADES ((size_t)1 << 16)

/* Size times lifetime is a block's share of the picture. A key moment outweighs any lifetime. */
static float weight_of(const history *past, const history_block *block)
{
    float weight = (float)block->size * (float)block->life * 0x1p-60F;
    for (size_t key = 0; key < past->key_count; key++) {
        if (history_is_live(block, past->keys[key].moment))
            weight += (float)block->size * (key == HISTORY_END ? 0x1p56F : 0x1p60F);
    }
    return weight;
}

/* The bits of a positive float rise with its value. */
static size_t grade_of(const history *past, const history_block *block)
{
    float weight = weight_of(past, block);
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return bits >> 15;
}

static bool choose_blocks(const history *past, size_t room, bool *chosen)
{
    size_t *counts = calloc(GRADES, sizeof *counts);
    if (counts == NULL)
        return false;
    for (size_t i = 0; i < past->block_count; i++)
        counts[grade_of(past, &past->blocks[i])]++;
    size_t edge = GRADES - 1;
    for (; edge != 0 && counts[edge] < room; edge--)
        room -= counts[edge];
    for (size_t i = 0; i < past->block_count; i++) {
        size_t grade = grade_of(past, &past->blocks[i]);
        chosen[i] = grade > edge || (grade == edge && room != 0);
        room -= chosen[i] && grade == edge;
    }
    free(counts);
    return true;
}

typedef struct candidate {
    double weight;
    uint32_t string;
} candidate;

static int heaviest_first(const void *first, const void *second)
{
    const candidate *a = first;
    const candidate *b = second;
    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return (a->string > b->string) - (a->string < b->string);
}

static bool choose_strings(const history *past, size_t room, excerpt *part)
{
    const trace *source = past->source;
    candidate *all = calloc(source->string_count, sizeof *all);
    if (all == NULL)
        return false;
    for (uint32_t i = 0; i < source->string_count; i++)
        all[i].string = i;
    for (size_t i = 0; i < past->block_count; i++) {
        float weight = weight_of(past, &past->blocks[i]);
        all[past->blocks[i].name].weight += weight;
        all[past->blocks[i].stack].weight += weight;
    }
    if (past->failure_count != 0)
        all[past->failures[past->failure_count - 1].stack].weight = 0x1p200;
    qsort(all + 1, source->string_count - 1, sizeof *all, heaviest_first);
    part->strings[part->string_count++] = "";
    part->strings[part->string_count++] = "(names and stacks left out of this page)";
    for (size_t i = 1; i < source->string_count && all[i].weight > 0; i++) {
        const char *text = source->strings[all[i].string];
        size_t cost = strlen(text) + STRING_COST;
        part->numbers[all[i].string] = cost <= room ? (uint32_t)part->string_count : LEFT_OUT;
        part->lost_strings += cost > room;
        if (cost <= room) {
            part->strings[part->string_count++] = text;
            room -= cost;
        }
    }
    free(all);
    return true;
}

/* Fills a row for each key and string, as name and as stack, then drops the empty ones. */
static bool gather(const history *past, const bool *chosen, excerpt *part)
{
    size_t rows = part->string_count * 2 * HISTORY_KEYS;
    part->rests = calloc(rows, sizeof *part->rests);
    if (part->rests == NULL)
        return false;
    for (size_t i = 0; i < past->block_count; i++) {
        history_block block = past->blocks[i];
        block.name = part->numbers[block.name];
        block.stack = part->numbers[block.stack];
        if (chosen[i])
            part->blocks[part->block_count++] = block;
        for (uint32_t key = 0; key < past->key_count && !chosen[i]; key++) {
            if (!history_is_live(&block, past->keys[key].moment))
                continue;
            size_t holder = block.name != 0 ? block.name * (size_t)2 + 1 : block.stack * (size_t)2;
            excerpt_rest *rest = &part->rests[holder * HISTORY_KEYS + key];
            *rest = (excerpt_rest){
                rest->count + 1, rest->bytes + block.size,          rest->spilled + block.spilled,
                block.name,      block.name != 0 ? 0 : block.stack, key};
        }
    }
    for (size_t i = 0; i < rows; i++) {
        if (part->rests[i].count != 0)
            part->rests[part->rest_count++] = part->rests[i];
    }
    return true;
}

bool excerpt_make(const history *past, size_t most_blocks, size_t most_text, excerpt *made)
{
    size_t strings = past->source->string_count;
    bool *chosen = calloc(past->block_count + 1, sizeof *chosen);
    *made = (excerpt){.blocks =
                          calloc(mr_min(most_blocks, past->block_count) + 1, sizeof *made->blocks),
                      .strings = calloc(strings + 1, sizeof *made->strings),
                      .numbers = calloc(strings, sizeof *made->numbers)};
    bool done = chosen != NULL && made->blocks != NULL && made->strings != NULL &&
                made->numbers != NULL && choose_blocks(past, most_blocks, chosen) &&
                choose_strings(past, most_text, made) && gather(past, chosen, made);
    free(chosen);
    return done;
}

void excerpt_destroy(excerpt *part)
{
    free(part->blocks);
    free(part->rests);
    free(part->strings);
    free(part->numbers);
}
