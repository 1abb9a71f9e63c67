/* The board: the shared memory through which `moorage top` asks a process for its figures.
 *
 * It is a sealed memfd. The thread that answers is named MR_BOARD_THREAD followed by the number of
 * its descriptor, and a reader opens that under /proc. So the kernel decides who may look, and the
 * board ends with the process. */
#ifndef MR_TOP_BOARD_H
#define MR_TOP_BOARD_H

#include "base/util.h"

#include <moorage/moorage.h>

#define MR_BOARD_THREAD "moor-top:"

/* Changes with the layout or its meaning. */
#define MR_BOARD_MAGIC 0x32706f74726f6f6dU

enum {
    MR_TOP_ROWS = 1024
};

typedef enum mr_top_group {
    MR_TOP_TOTAL,
    MR_TOP_CLIENT, /* it has only MR_TOP_LIVE */
    MR_TOP_TAG,
    MR_TOP_GROUPS
} mr_top_group;

enum {
    MR_TOP_LIVE,
    MR_TOP_CACHED,
    MR_TOP_PINNED,
    MR_TOP_ASLEEP,
    MR_TOP_SPILLED,
    MR_TOP_SPILL_CACHE, /* only in MR_TOP_TOTAL */
    MR_TOP_FIGURES
};

typedef struct mr_top_row {
    char backend[12];
    int32_t device;
    uint32_t kind;  /* a moor_kind */
    uint32_t group; /* an mr_top_group */
    char name[MOOR_NAME_SIZE];
    uint64_t bytes[MR_TOP_FIGURES];
} mr_top_row;

typedef struct mr_top_table {
    uint32_t count;
    uint32_t omitted; /* for lack of room */
    mr_top_row rows[MR_TOP_ROWS];
} mr_top_table;

/* The table is whole while `begun` equals `answered`. */
typedef struct mr_board {
    uint64_t magic;
    uint32_t asked;    /* readers add one */
    uint32_t begun;    /* `asked` before the table was last touched */
    uint32_t answered; /* the same, once the table is written */
    mr_top_table table;
} mr_board;

/* By backend, device, kind, group and name. */
int mr_top_compare(const void *left, const void *right);

/* Adds the figures to the row that compares equal, which it makes if need be. */
void mr_top_add(mr_top_table *table, const mr_top_row *row);

/* Wakes the board's thread, and returns the number of the request. */
uint32_t mr_board_ask(mr_board *board);

/* For the thread: sleeps until there is a new request, and returns the latest. */
uint32_t mr_board_await_request(mr_board *board);
void mr_board_answer(mr_board *board, uint32_t request);

/* For a reader: copies a table that is no older than the request. Returns false if there is none by
 * `deadline` on mr_clock_ms. */
bool mr_board_read(mr_board *board, uint32_t request, uint64_t deadline, mr_top_table *table);

#endif
