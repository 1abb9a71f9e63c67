/* Work that moves real bytes, and their tags with them: judged when queued, done when it runs. */
#include "sim/region.h"

#include <stdlib.h>
#include <string.h>

static mr_sim_shadow *shadow_of(mr_sim *sim, mr_sim_place place)
{
    return place.page != NULL ? &place.page->shadow : &sim->host;
}

static void carry(mr_sim *sim, mr_sim_place to, mr_sim_place from, size_t size)
{
    mr_sim_bytes_copy(sim, to, from, size);
    mr_sim_shadow_copy(sim, shadow_of(sim, to), to.at, shadow_of(sim, from), from.at, size);
}

/* ---- Life ---- */

mr_sim_move *mr_sim_move_new(mr_sim *sim, const mr_sim_move *model)
{
    size_t trailing = model->blocks != NULL ? sizeof *model->blocks : 0;
    mr_sim_move *move = mr_sim_new(sim, sizeof *move + trailing);
    if (move == NULL)
        return NULL;
    *move = *model;
    if (model->blocks != NULL)
        move->blocks = memcpy(move + 1, model->blocks, trailing);
    if (model->transfers == NULL)
        return move;
    move->transfers = mr_sim_new(sim, model->count * sizeof *move->transfers);
    if (move->transfers == NULL) {
        free(move);
        return NULL;
    }
    memcpy(move->transfers, model->transfers, model->count * sizeof *move->transfers);
    return move;
}

void mr_sim_move_free(mr_sim *sim, mr_sim_move *move)
{
    if (move->staged != NULL)
        mr_sim_page_free(sim, move->staged);
    free(move->transfers);
    free(move);
}

/* ---- Judging ---- */

typedef bool judge_fn(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access);

/* The kernel for blocks may copy a row to itself, which changes nothing. */
static bool is_idle(const mr_sim_move *move, moor_transfer transfer)
{
    return move->blocks != NULL && transfer.to == transfer.from;
}

static bool judge_transfers(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move,
                            judge_fn *judge)
{
    bool reads = move->kind != MR_SIM_FILL && move->kind != MR_SIM_FROM_PAGEABLE;
    for (size_t i = 0; i < move->count; i++) {
        moor_transfer next = move->transfers[i];
        mr_sim_access from = {(uintptr_t)next.from, next.size, .reach = move->reach};
        mr_sim_access to = {(uintptr_t)next.to, next.size, .write = true, .reach = move->reach};
        if (is_idle(move, next))
            continue;
        if ((reads && !judge(sim, queue, &from)) || !judge(sim, queue, &to))
            return false;
    }
    return true;
}

/* As the driver does, this takes pageable bytes at once. */
static bool stage(mr_sim *sim, mr_sim_move *move)
{
    moor_transfer only = move->transfers[0];
    mr_sim_access read = {.address = (uintptr_t)only.from, .size = only.size};
    if (!mr_sim_access_queued(sim, NULL, &read))
        return false;
    move->staged = mr_sim_new(sim, sizeof *move->staged);
    if (move->staged == NULL)
        return false;
    move->staged->size = only.size;
    carry(sim, (mr_sim_place){move->staged, 0}, (mr_sim_place){NULL, read.address}, only.size);
    return true;
}

/* False if the memory has gone. */
static bool read_bytes(mr_sim *sim, void *to, uintptr_t address, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        mr_sim_place from;
        step = mr_sim_locate(sim, address + done, size - done, false, &from);
        if (step == 0)
            return false;
        mr_sim_bytes_copy(sim, (mr_sim_place){NULL, (uintptr_t)to + done}, from, step);
    }
    return true;
}

static size_t item_size(const mr_launch_side *side)
{
    return side->wide ? sizeof(uint64_t) : sizeof(uint32_t);
}

static bool read_row(mr_sim *sim, const mr_block_launch *launch, const mr_launch_side *side,
                     size_t pair, uint64_t *row)
{
    *row = side->index == 0 ? launch->first + pair : 0;
    return side->index == 0 ||
           read_bytes(sim, row, side->index + pair * side->step, item_size(side));
}

/* The transfers of a pair that is out of range stay empty. */
static bool expand_blocks(mr_sim *sim, const mr_block_launch *launch, moor_transfer *table)
{
    for (size_t pair = 0; pair < launch->pairs; pair++) {
        uint64_t to;
        uint64_t from;
        if (!read_row(sim, launch, &launch->to, pair, &to) ||
            !read_row(sim, launch, &launch->from, pair, &from))
            return false;
        for (size_t i = 0; i < launch->planes && to < launch->to.rows && from < launch->from.rows;
             i++)
            table[pair * launch->planes + i] = (moor_transfer){
                (void *)(uintptr_t)(launch->to.planes[i] + to * launch->to.stride),
                (void *)(uintptr_t)(launch->from.planes[i] + from * launch->from.stride),
                launch->size};
    }
    return true;
}

/* NULL if the memory has gone. */
static moor_transfer *read_table(mr_sim *sim, const mr_sim_move *move)
{
    size_t size = move->count * sizeof(moor_transfer);
    moor_transfer *table = mr_sim_new(sim, size);
    if (table == NULL || (move->blocks != NULL ? expand_blocks(sim, move->blocks, table)
                                               : read_bytes(sim, table, move->table, size)))
        return table;
    free(table);
    return NULL;
}

static mr_sim_access index_access(const mr_sim_move *move, const mr_launch_side *side)
{
    size_t size = side->index != 0 ? (move->blocks->pairs - 1) * side->step + item_size(side) : 0;
    return (mr_sim_access){side->index, size, .reach = move->reach};
}

/* Order is judged in the order of queueing, so the table has to be known now. If earlier work
 * writes it, that runs first. Only where that is stalled do the transfers go without a judgement of
 * their order. */
static bool foresee_table(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move)
{
    mr_sim_access reads[2] = {
        {move->table, move->count * sizeof(moor_transfer), .reach = move->reach}};
    bool unsettled = false;
    if (move->blocks != NULL) {
        reads[0] = index_access(move, &move->blocks->to);
        reads[1] = index_access(move, &move->blocks->from);
    }
    for (size_t i = 0; i < MR_COUNT(reads); i++) {
        if (reads[i].size != 0 && !mr_sim_access_queued(sim, queue, &reads[i]))
            return false;
        unsettled |= mr_sim_access_unsettled(sim, &reads[i]);
    }
    if (!unsettled || mr_sim_hurry(sim, &queue->clock))
        move->transfers = read_table(sim, move);
    return true;
}

bool mr_sim_move_queued(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move)
{
    if (move->kind == MR_SIM_FROM_PAGEABLE && !stage(sim, move))
        return false;
    if (move->kind == MR_SIM_GATHER && !foresee_table(sim, queue, move))
        return false;
    return move->transfers == NULL || judge_transfers(sim, queue, move, mr_sim_access_queued);
}

/* ---- Running ---- */

static bool confirm_table(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move)
{
    moor_transfer *table = read_table(sim, move);
    if (table == NULL)
        return false;
    if (move->transfers == NULL) {
        move->transfers = table;
        return judge_transfers(sim, queue, move, mr_sim_access_found_late);
    }
    bool same = memcmp(table, move->transfers, move->count * sizeof *table) == 0;
    free(table);
    if (!same)
        mr_sim_flag(sim, MR_SIM_RACE,
                    "the table at %#" PRIxPTR " changed before stream %" PRIu64 "'s gather ran",
                    move->table, queue->id);
    return same;
}

/* If memory has gone since the work was queued, whatever took it has taken the blame. */
static void run_transfer(mr_sim *sim, const mr_sim_move *move, moor_transfer transfer)
{
    for (size_t done = 0, step; done < transfer.size && !is_idle(move, transfer); done += step) {
        mr_sim_place to;
        mr_sim_place from = {move->staged, done};
        step = mr_sim_locate(sim, (uintptr_t)transfer.to + done, transfer.size - done,
                             move->kind == MR_SIM_TO_PAGEABLE, &to);
        if (move->kind != MR_SIM_FILL && move->staged == NULL)
            step = mr_sim_locate(sim, (uintptr_t)transfer.from + done, step, false, &from);
        if (step == 0)
            return;
        if (move->kind == MR_SIM_FILL) {
            mr_sim_bytes_fill(sim, to, move->byte, step);
            mr_sim_shadow_write(sim, shadow_of(sim, to), to.at, to.at + step, 0);
        } else {
            carry(sim, to, from, step);
        }
    }
}

/* Any stream may write the word at any time, and the host polls it. */
static void report_skipped(mr_sim *sim, const mr_sim_move *move)
{
    const mr_block_launch *launch = move->blocks;
    for (unsigned pair = 0; pair < launch->pairs; pair++) {
        mr_sim_place word;
        if (move->transfers[(size_t)pair * launch->planes].size != 0)
            continue;
        if (mr_sim_locate(sim, launch->report, sizeof pair, false, &word) == 0 || word.page != NULL)
            mr_sim_flag(sim, MR_SIM_RULE,
                        "a skipped pair is reported to memory that is not pinned");
        else
            MR_STORE(*(unsigned *)word.at, launch->first + pair + 1);
    }
}

void mr_sim_move_runs(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move)
{
    if (move->count == 0 || (move->kind == MR_SIM_GATHER && !confirm_table(sim, queue, move)))
        return;
    for (size_t i = 0; i < move->count; i++)
        run_transfer(sim, move, move->transfers[i]);
    if (move->blocks != NULL)
        report_skipped(sim, move);
}
