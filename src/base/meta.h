/* Host memory for bookkeeping. All of it passes through here, so that tests can count it and make
 * it fail. Everything comes back zeroed. Failure returns NULL and sets the error message. */
#ifndef MR_BASE_META_H
#define MR_BASE_META_H

#include <stdbool.h>
#include <stddef.h>

/* Aligned to a cache line. */
void *mr_meta_alloc(size_t size);
void mr_meta_free(void *pointer);

/* For large sparse tables: only the pages that are written take RAM. */
void *mr_meta_map(size_t size);
void mr_meta_unmap(void *pointer, size_t size);

/* Zeroes a mapped table and returns its RAM. It stays readable, for lock-free readers. */
void mr_meta_discard(void *pointer, size_t size);

/* For tests: asked before each allocation, which fails if it returns false. */
extern bool (*mr_meta_gate)(size_t size);

#endif
