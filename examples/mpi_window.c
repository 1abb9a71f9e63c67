/* A symmetric heap: ranks that make the same calls get the same offsets, so one MPI window over the
 * pool serves all its blocks, and no rank ever tells another an address. Each rank writes to the
 * next one's blocks and reads from them, and checks every byte.
 *
 *     mpirun -n 3 mpi_window */
#include "check.h"

#include <moorage/pool.h>

#include <mpi.h>

#define ROUNDS 4
#define BLOCKS 16

typedef struct heap {
    moor_context *context;
    moor_pool *pool;
    char *base;
    MPI_Win window;
    int rank, next, previous;
} heap;

/* These have the same offsets and sizes on every rank. */
typedef struct blocks {
    void *at[BLOCKS];
    size_t size[BLOCKS];
} blocks;

static heap open_heap(void)
{
    heap self;
    int ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    self.next = (self.rank + 1) % ranks;
    self.previous = (self.rank + ranks - 1) % ranks;

    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.kind = MOOR_HOST;
    options.device = MOOR_NO_DEVICE;
    options.flags = MOOR_POOL_SYMMETRIC;
    options.size = 4 * MIB;
    check(moor_open(NULL, &self.context));
    check(moor_pool_create(self.context, &options, &self.pool));

    void *base;
    size_t size;
    check(moor_pool_region(self.pool, &base, &size));
    self.base = base;
    MPI_Win_create(base, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &self.window);
    return self;
}

/* Replaces about half of the blocks by ones of other sizes, in the same way on every rank. */
static void reshuffle(const heap *self, blocks *live, int round)
{
    for (int i = 0; i < BLOCKS; i++) {
        uint64_t dice = scramble(round * BLOCKS + i) >> 32;
        if (live->at[i] != NULL && dice % 2 == 0)
            continue;
        check(moor_free(self->context, live->at[i], NULL));
        live->size[i] = 8 * (1 + dice % (8 * KIB));
        check(moor_alloc(self->pool, live->size[i], NULL, &live->at[i]));
    }
}

static uint64_t seed(int rank, int round, int block)
{
    return ((uint64_t)rank * ROUNDS + round) * BLOCKS + block;
}

static void exchange(const heap *self, const blocks *live, int round)
{
    void *sent[BLOCKS], *fetched[BLOCKS];
    MPI_Win_fence(0, self->window);
    for (int i = 0; i < BLOCKS; i++) {
        int size = (int)live->size[i];
        sent[i] = checked_calloc(1, size);
        write_pattern(sent[i], size, seed(self->rank, round, i));
        /* Where the block lies here is where it lies there. */
        MPI_Aint offset = (char *)live->at[i] - self->base;
        MPI_Put(sent[i], size, MPI_BYTE, self->next, offset, size, MPI_BYTE, self->window);
    }
    MPI_Win_fence(0, self->window);
    for (int i = 0; i < BLOCKS; i++) {
        int size = (int)live->size[i];
        fetched[i] = checked_calloc(1, size);
        MPI_Aint offset = (char *)live->at[i] - self->base;
        MPI_Get(fetched[i], size, MPI_BYTE, self->next, offset, size, MPI_BYTE, self->window);
    }
    MPI_Win_fence(0, self->window);
    for (int i = 0; i < BLOCKS; i++) {
        require(has_pattern(live->at[i], live->size[i], seed(self->previous, round, i)),
                "a put brought wrong bytes");
        require(has_pattern(fetched[i], live->size[i], seed(self->rank, round, i)),
                "a get brought wrong bytes");
        free(fetched[i]);
        free(sent[i]);
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv); /* MPI's own errors end the program */
    heap self = open_heap();
    blocks live = {0};
    for (int round = 0; round < ROUNDS; round++) {
        reshuffle(&self, &live, round);
        exchange(&self, &live, round);
    }
    MPI_Win_free(&self.window); /* before its memory goes */
    check(moor_close(self.context));
    printf("Rank %d: every byte is right.\n", self.rank);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
