/* Moves a paged KV cache from the device to pinned host memory and back, as an inference server
 * does when it sets requests aside, and checks every byte.
 *
 *     kv_offload [MiB of cache [KiB in a page]]
 *
 * It uses the GPU if there is one. MOORAGE_BACKEND=host or sim chooses otherwise. */
#include "check.h"

#include <moorage/copy.h>
#include <moorage/pool.h>
#include <moorage/stream.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LAYERS 8

/* On the device, each layer has one tensor of pages. A request's tokens take the same page of every
 * layer, and on the host those pages lie together in one slot. */
typedef struct cache {
    moor_context *context;
    moor_stream *stream;
    size_t pages; /* in each layer */
    size_t page_size;
    void *layers[LAYERS];
    void **slots;
} cache;

static double seconds(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A page table: where each logical page lies. A server's is as scattered after a while. */
static size_t *scattered_pages(size_t count, uint64_t seed)
{
    size_t *table = checked_calloc(count, sizeof *table);
    for (size_t i = 0; i < count; i++) {
        size_t other = (scramble(seed * count + i) >> 16) % (i + 1);
        table[i] = table[other];
        table[other] = i;
    }
    return table;
}

/* ---- Moving pages ---- */

static void allocate(cache *kv)
{
    moor_pool *device;
    check(moor_pool_default(kv->context, MOOR_DEVICE, 0, &device));
    for (size_t layer = 0; layer < LAYERS; layer++)
        check(moor_alloc(device, kv->pages * kv->page_size, kv->stream, &kv->layers[layer]));

    /* A fixed pool pins all of its memory now, so that no offload waits for that. */
    moor_pool *pinned;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.kind = MOOR_PINNED;
    options.size = kv->pages * LAYERS * kv->page_size;
    check(moor_pool_create(kv->context, &options, &pinned));
    kv->slots = checked_calloc(kv->pages, sizeof *kv->slots);
    for (size_t page = 0; page < kv->pages; page++)
        check(moor_alloc(pinned, LAYERS * kv->page_size, kv->stream, &kv->slots[page]));

    /* An empty batch loads the copying kernel, which the first real one would otherwise do. */
    check(moor_copy_batch(kv->context, NULL, 0, kv->stream, NULL));
}

typedef enum direction {
    TO_HOST,
    TO_DEVICE
} direction;

/* One call moves every page. Returns the rate in GB/s. */
static double move_pages(const cache *kv, const size_t *table, direction way)
{
    size_t count = 0;
    moor_transfer *transfers = checked_calloc(kv->pages * LAYERS, sizeof *transfers);
    for (size_t page = 0; page < kv->pages; page++) {
        for (size_t layer = 0; layer < LAYERS; layer++) {
            char *device = (char *)kv->layers[layer] + table[page] * kv->page_size;
            char *host = (char *)kv->slots[page] + layer * kv->page_size;
            transfers[count++] = way == TO_HOST ? (moor_transfer){host, device, kv->page_size}
                                                : (moor_transfer){device, host, kv->page_size};
        }
    }
    check(moor_stream_sync(kv->stream));
    double start = seconds();
    check(moor_copy_batch(kv->context, transfers, count, kv->stream, NULL));
    check(moor_stream_sync(kv->stream));
    double took = seconds() - start;
    free(transfers);
    return (double)(count * kv->page_size) / took / 1e9;
}

/* ---- Contents, in place of a model's ---- */

static void make_layer(const cache *kv, size_t layer, const size_t *table, uint64_t *words)
{
    size_t per_page = kv->page_size / sizeof *words;
    for (size_t page = 0; page < kv->pages; page++) {
        for (size_t i = 0; i < per_page; i++)
            words[table[page] * per_page + i] = scramble((page * LAYERS + layer) * per_page + i);
    }
}

/* The memory is pageable, so each copy is done with it when it returns. */
static void write_contents(const cache *kv, const size_t *table)
{
    size_t size = kv->pages * kv->page_size;
    uint64_t *words = checked_calloc(1, size);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        make_layer(kv, layer, table, words);
        check(moor_copy_async(kv->context, kv->layers[layer], words, size, kv->stream));
    }
    free(words);
}

static void check_contents(const cache *kv, const size_t *table)
{
    size_t size = kv->pages * kv->page_size;
    uint64_t *expected = checked_calloc(1, size);
    uint64_t *found = checked_calloc(1, size);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        make_layer(kv, layer, table, expected);
        check(moor_copy_async(kv->context, found, kv->layers[layer], size, kv->stream));
        require(memcmp(found, expected, size) == 0, "the cache came back with wrong bytes");
    }
    free(found);
    free(expected);
}

static size_t size_argument(const char *text, size_t unit)
{
    char *end;
    size_t number = strtoul(text, &end, 10);
    require(*end == '\0' && number >= 1 && number <= MIB,
            "usage: kv_offload [MiB of cache [KiB in a page]]");
    return number * unit;
}

int main(int argc, char **argv)
{
    cache kv = {.page_size = size_argument(argc > 2 ? argv[2] : "32", KIB)};
    kv.pages = size_argument(argc > 1 ? argv[1] : "256", MIB) / LAYERS / kv.page_size;
    require(kv.pages != 0, "the cache is smaller than one page for each layer");
    check(moor_open(NULL, &kv.context));
    check(moor_stream_create(kv.context, 0, &kv.stream));
    allocate(&kv);

    /* The pages come back to other places, and nothing of the old contents is left there. */
    size_t *before = scattered_pages(kv.pages, 1);
    size_t *after = scattered_pages(kv.pages, 2);
    write_contents(&kv, before);
    double out = move_pages(&kv, before, TO_HOST);
    for (size_t layer = 0; layer < LAYERS; layer++)
        check(moor_fill_async(kv.context, kv.layers[layer], 0, kv.pages * kv.page_size, kv.stream));
    double back = move_pages(&kv, after, TO_DEVICE);
    check_contents(&kv, after);

    printf("%zu pages of %zu KiB on backend %s\n", kv.pages * LAYERS, kv.page_size / KIB,
           moor_backend_name(kv.context));
    printf("to the host    %6.1f GB/s\nto the device  %6.1f GB/s\n", out, back);
    printf("Every byte came back right.\n");

    free(after);
    free(before);
    free(kv.slots);
    check(moor_close(kv.context)); /* with the stream, the pools and their blocks */
    return EXIT_SUCCESS;
}
