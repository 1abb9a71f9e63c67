#include "top/board.h"

#include "base/lock.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int order(int64_t left, int64_t right)
{
    return (left > right) - (left < right);
}

int mr_top_compare(const void *left, const void *right)
{
    const mr_top_row *a = left;
    const mr_top_row *b = right;
    int result = strncmp(a->backend, b->backend, sizeof a->backend);
    /* Memory of no device comes last. */
    result = result != 0 ? result : order((uint32_t)a->device, (uint32_t)b->device);
    result = result != 0 ? result : order(a->kind, b->kind);
    result = result != 0 ? result : order(a->group, b->group);
    return result != 0 ? result : strncmp(a->name, b->name, sizeof a->name);
}

void mr_top_add(mr_top_table *table, const mr_top_row *row)
{
    size_t count = mr_min(table->count, MR_TOP_ROWS);
    for (mr_top_row *known = table->rows; known != table->rows + count; known++) {
        if (mr_top_compare(known, row) != 0)
            continue;
        for (size_t i = 0; i < MR_TOP_FIGURES; i++)
            known->bytes[i] += row->bytes[i];
        return;
    }
    if (count == MR_TOP_ROWS) {
        table->omitted++;
        return;
    }
    table->rows[count] = *row;
    table->count++;
}

/* Unlike those of base/lock.h, these two work between processes. */

static void wake(uint32_t *word)
{
    (void)syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static void sleep_on(uint32_t *word, uint32_t seen, const struct timespec *longest)
{
    (void)syscall(SYS_futex, word, FUTEX_WAIT, seen, longest, NULL, 0);
}

uint32_t mr_board_ask(mr_board *board)
{
    uint32_t request = __atomic_add_fetch(&board->asked, 1, __ATOMIC_ACQ_REL);
    wake(&board->asked);
    return request;
}

uint32_t mr_board_await_request(mr_board *board)
{
    uint32_t request;
    while ((request = MR_LOAD(board->asked)) == board->answered)
        sleep_on(&board->asked, request, NULL);
    (void)__atomic_exchange_n(&board->begun, request, __ATOMIC_SEQ_CST);
    return request;
}

void mr_board_answer(mr_board *board, uint32_t request)
{
    MR_STORE(board->answered, request);
    wake(&board->answered);
}

bool mr_board_read(mr_board *board, uint32_t request, uint64_t deadline, mr_top_table *table)
{
    for (;;) {
        uint32_t answered = MR_LOAD(board->answered);
        if ((int32_t)(answered - request) >= 0) {
            table->count = (uint32_t)mr_min(MR_LOAD(board->table.count), MR_TOP_ROWS);
            table->omitted = board->table.omitted;
            memcpy(table->rows, board->table.rows, table->count * sizeof *table->rows);
            /* A plain load could be made before the copy. */
            if (__atomic_fetch_add(&board->begun, 0, __ATOMIC_SEQ_CST) == answered)
                return true;
        }
        if (mr_clock_ms() >= deadline)
            return false;
        sleep_on(&board->answered, answered, &(struct timespec){.tv_nsec = 50000000});
    }
}
