/* The parameter of the kernel that copies blocks. The kernel's compiler has no standard headers. */
#ifndef MR_BACKEND_BLOCK_LAUNCH_H
#define MR_BACKEND_BLOCK_LAUNCH_H

/* As many as fit in the 4 KiB that a kernel's parameters may have. */
#define MR_LAUNCH_PLANES 240

/* One warp copies so much of a row. */
#define MR_LAUNCH_PART 16384U

/* Bounds the rows, and the parts of a launch. As unsigned, a negative index is then out of range.
 */
#define MR_LAUNCH_MOST 0x7fffffffU

/* Addresses are the device's: its own memory, or aliases. */
typedef struct mr_launch_side {
    unsigned long long index; /* of the first pair's item. With 0, a pair's position is its row */
    unsigned long long step;  /* between items */
    unsigned long long stride;
    unsigned wide; /* items have 8 bytes and not 4 */
    unsigned rows;
    unsigned long long planes[MR_LAUNCH_PLANES]; /* where row 0 of each begins */
} mr_launch_side;

typedef struct mr_block_launch {
    unsigned long long size;   /* of a row in one plane; not 0 */
    unsigned long long report; /* an unsigned there gets 1 + the position of a skipped pair */
    unsigned first;            /* the first pair's position */
    unsigned pairs;
    unsigned planes;
    unsigned parts;  /* of a row in one plane */
    unsigned streak; /* parts that a warp takes in a row; a power of two up to 32 */
    mr_launch_side to;
    mr_launch_side from;
} mr_block_launch;

#endif
