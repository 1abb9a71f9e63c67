/* The gather kernels: a table of copies, or rows that indexes choose, one for each warp at a time.
 *
 * The build does not compile this. tools/embed_gather.sh turns it into gather_ptx.inc, and a test
 * compiles it as C, which works because no thread depends on another.
 *
 * Host memory is microseconds away, so each thread asks for all that it can hold before it stores
 * any. No byte outside a transfer is read or written. */
#include "backend/block_launch.h"

#ifdef __CUDA__
#define KERNEL extern "C" __attribute__((global, launch_bounds(MR_GATHER_THREADS)))
#define HELPER static inline __attribute__((device, always_inline))
#define THREAD ((unsigned)__nvvm_read_ptx_sreg_tid_x())
#define BLOCK ((unsigned)__nvvm_read_ptx_sreg_ctaid_x())
#define BLOCKS ((unsigned)__nvvm_read_ptx_sreg_nctaid_x())
#define GLOBAL __attribute__((address_space(1)))
typedef struct moor_transfer {
    void *to;
    const void *from;
    unsigned long long size;
} moor_transfer;
#endif

#define MR_GATHER_THREADS 512

enum {
    LANES = 32,
    WARPS = MR_GATHER_THREADS / LANES,
    VECTOR = 16,
    LINE = 128,
    DEPTH = 8 /* vectors that a thread has in flight */
};

typedef unsigned long long word;
typedef word vector __attribute__((vector_size(VECTOR), may_alias));

#define BYTE_AT(address) (*(GLOBAL unsigned char *)(address))
#define UNSIGNED_AT(address) (*(GLOBAL unsigned *)(address))
#define VECTOR_AT(address) (*(GLOBAL vector *)(address))

/* The 16 bytes that begin `shift` bytes into `low` and end in `high`. */
HELPER vector straddle(vector low, vector high, unsigned shift)
{
    word first = shift < 8 ? low[0] : low[1];
    word second = shift < 8 ? low[1] : high[0];
    word third = shift < 8 ? high[0] : high[1];
    unsigned bits = shift % 8 * 8;
    vector joined = {first >> bits | second << 1 << (63 - bits),
                     second >> bits | third << 1 << (63 - bits)};
    return joined;
}

/* Copies whole vectors to an aligned address, from `shift` bytes past one. The warp's stores begin
 * on a line, since part of a line costs the link as much as all of it. */
HELPER void copy_vectors(word to, word from, long long size, unsigned shift, int depth,
                         unsigned lane)
{
    const int row = LANES * VECTOR;
    for (long long at = (int)(lane * VECTOR) - (int)(to % LINE); at < size; at += depth * row) {
        vector low[DEPTH] = {{0}};
        vector high[DEPTH] = {{0}};
        int first = at < 0;
        int end = size - at < depth * row ? (int)(size - at + row - 1) / row : depth;
        for (int i = 0; i < DEPTH; i++) {
            if (i >= first && i < end && i < depth) {
                low[i] = VECTOR_AT(from + at + i * row);
                if (shift != 0)
                    high[i] = VECTOR_AT(from + at + i * row + VECTOR);
            }
        }
        for (int i = 0; i < DEPTH; i++) {
            if (i >= first && i < end && i < depth)
                VECTOR_AT(to + at + i * row) = straddle(low[i], high[i], shift);
        }
    }
}

/* The head and the tail are what aligned vectors of both sides cannot cover: under 32 bytes each,
 * so one for each lane. */
HELPER void copy_one(word to, word from, word size, unsigned lane)
{
    word head = -to % VECTOR;
    unsigned shift = (unsigned)((from + head) % VECTOR);
    if (head < shift)
        head += VECTOR;
    word overhang = -(word)shift % VECTOR;
    word body = size > head + overhang ? (size - head - overhang) / VECTOR * VECTOR : 0;
    word tail = head + body + lane;
    int in_head = lane < head && lane < size;
    unsigned char head_byte = in_head ? BYTE_AT(from + lane) : 0;
    unsigned char tail_byte = tail < size ? BYTE_AT(from + tail) : 0;
    if (shift == 0)
        copy_vectors(to + head, from + head, (long long)body, 0, DEPTH, lane);
    else
        copy_vectors(to + head, from + head - shift, (long long)body, shift, DEPTH / 2, lane);
    if (in_head)
        BYTE_AT(to + lane) = head_byte;
    if (tail < size)
        BYTE_AT(to + tail) = tail_byte;
}

KERNEL void moor_gather(const moor_transfer *table, unsigned long long count)
{
    word index = (word)BLOCK * WARPS + THREAD / LANES;
    if (index >= count)
        return;
    moor_transfer next = table[index];
    while (index < count) {
        moor_transfer now = next;
        index += (word)BLOCKS * WARPS;
        if (index < count)
            next = table[index];
        copy_one((word)now.to, (word)now.from, now.size, THREAD % LANES);
    }
}

/* An item of an index. Nothing is computed from its halves before it is needed, so that reading it
 * overlaps with the copy before. */
typedef struct {
    unsigned low;
    unsigned high;
} row_number;

HELPER row_number row_of(word index, word step, unsigned wide, unsigned first, unsigned pair)
{
    row_number row = {first + pair, 0};
    if (index != 0)
        row.low = UNSIGNED_AT(index + pair * step);
    if (index != 0 && wide)
        row.high = UNSIGNED_AT(index + pair * step + 4);
    return row;
}

/* The parameter stays in constant memory only if no address within it is taken. */
#define ROW_OF(side, pair) row_of((side).index, (side).step, (side).wide, launch.first, pair)

KERNEL void moor_gather_blocks(const mr_block_launch launch)
{
    unsigned per_pair = launch.planes * launch.parts;
    unsigned count = launch.pairs * per_pair;
    unsigned item = (BLOCK * WARPS + THREAD / LANES) * launch.streak;
    if (item >= count)
        return;
    row_number next_to = ROW_OF(launch.to, item / per_pair);
    row_number next_from = ROW_OF(launch.from, item / per_pair);
    while (item < count) {
        row_number to = next_to;
        row_number from = next_from;
        unsigned pair = item / per_pair;
        unsigned plane = item % per_pair / launch.parts;
        word offset = (word)(item % launch.parts) * MR_LAUNCH_PART;
        word left = launch.size - offset;
        item++;
        if ((item & (launch.streak - 1)) == 0)
            item += (BLOCKS * WARPS - 1) * launch.streak;
        if (item < count) {
            next_to = ROW_OF(launch.to, item / per_pair);
            next_from = ROW_OF(launch.from, item / per_pair);
        }
        if ((to.high | from.high) == 0 && to.low < launch.to.rows && from.low < launch.from.rows)
            copy_one(launch.to.planes[plane] + to.low * launch.to.stride + offset,
                     launch.from.planes[plane] + from.low * launch.from.stride + offset,
                     left < MR_LAUNCH_PART ? left : MR_LAUNCH_PART, THREAD % LANES);
        else if (plane == 0 && offset == 0 && THREAD % LANES == 0)
            UNSIGNED_AT(launch.report) = launch.first + pair + 1;
    }
}
