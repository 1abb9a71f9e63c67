/* Tells whether memory is still the mapping that was pinned, once its owner may have unmapped it.
 *
 * The marker is MADV_RANDOM: a flag of the mapping that needs no privilege, means nothing to pinned
 * pages, and is not passed to whatever is mapped there next. */
#ifndef MR_PIN_MARKER_H
#define MR_PIN_MARKER_H

#include <stdbool.h>
#include <stdint.h>

/* Marks every page that [start, end) touches. */
void mr_marker_set(uintptr_t start, uintptr_t end);

/* Leaves the pages that a neighbour may share. */
void mr_marker_clear(uintptr_t start, uintptr_t end);

/* Whether all of it is marked. False where the kernel does not say. Slow. */
bool mr_marker_covers(uintptr_t start, uintptr_t end);

#endif
