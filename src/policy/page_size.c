/* How large a new page should be. The driver charges by the page, and memory is lost by the partly
 * used page. So pages are cut to the block that asks for them, between a floor and a ceiling that
 * both grow with the heap. */
#include "policy/paged.h"

typedef struct {
    size_t floor_share; /* the heap's size is divided by the shares */
    size_t highest_floor;
    size_t ceiling_share;
    size_t lowest_ceiling;
    size_t highest_ceiling;
} page_sizes;

static const page_sizes one_stream = {
    .floor_share = 128,
    .highest_floor = 16 * MR_MIB,
    .ceiling_share = 128,
    .lowest_ceiling = 32 * MR_MIB,
    .highest_ceiling = 256 * MR_MIB,
};

/* Pages that streams take from each other move many times as often, so they are made larger. */
static const page_sizes several_streams = {
    .floor_share = 32,
    .highest_floor = 80 * MR_MIB,
    .ceiling_share = 16,
    .lowest_ceiling = 32 * MR_MIB,
    .highest_ceiling = 80 * MR_MIB,
};

/* Small blocks get small pages, of this share of their zone. */
#define SMALL_SHARE 32

/* A block that is much of the heap is the kind that needs pages moved, and its pages tend to serve
 * its like again. It gets about this many, each at most this share of the heap. */
#define HUGE_BLOCK_PAGES 32
#define HUGE_BLOCK_SHARE 64

/* A heap may yet fill the device, and pages under live blocks cannot be cut again. So no page is
 * more than this share of what the device can give, or of the limit. */
#define AVAILABLE_SHARE 1024
#define LIMIT_SHARE 128

/* A block's last page is cut in two if it would be more than this many of the highest floor. */
#define LAST_PAGE_FLOORS 4

static size_t size_within(const page_sizes *sizes, const mr_request *request, size_t wanted)
{
    size_t reserved = request->pool->heap->pool.reserved;
    size_t floor = mr_min(reserved / sizes->floor_share, sizes->highest_floor);
    /* A stream with few blocks is not to pay for the size of the heap. */
    floor = mr_min(floor, request->zone->held / 2);
    size_t ceiling = mr_min((reserved + wanted) / sizes->ceiling_share, sizes->highest_ceiling);
    return mr_max(floor, mr_min(wanted, mr_max(ceiling, sizes->lowest_ceiling)));
}

/* The next block begins in what is left of this one's last page, and keeps all of that page in
 * place once this one is freed. So a large page stops short, and a small one follows it. */
static size_t leave_a_small_end(const page_sizes *sizes, size_t size, size_t wanted)
{
    bool large_end = size >= wanted && wanted > LAST_PAGE_FLOORS * sizes->highest_floor;
    return large_end ? wanted - sizes->highest_floor : size;
}

size_t mr_new_page_size(const mr_request *request, size_t wanted)
{
    const mr_heap *heap = request->pool->heap;
    const page_sizes *sizes =
        mr_holders_besides(heap, request->arena->stream) ? &several_streams : &one_stream;
    size_t size = size_within(&one_stream, request, wanted);
    if (request->zone == &request->arena->zones[MR_SMALL])
        size = mr_max(mr_min(size, wanted),
                      mr_min(request->zone->held / SMALL_SHARE, one_stream.highest_ceiling));
    else
        size = mr_max(size, size_within(sizes, request, wanted));
    size_t own =
        mr_min(request->size / HUGE_BLOCK_PAGES, (heap->pool.reserved + wanted) / HUGE_BLOCK_SHARE);
    size = mr_max(size, mr_min(own, wanted));
    size = mr_min(size, mr_paged_card_size(heap) / AVAILABLE_SHARE);
    if (heap->limit != 0)
        size = mr_min(size, heap->limit / LIMIT_SHARE);
    size = leave_a_small_end(sizes, size, wanted);
    if (request->effort == MR_HARD)
        size = mr_min(size, wanted);
    return mr_max(mr_align_down(size, mr_granularity(heap)), mr_granularity(heap));
}
