/* Checks on what callers pass, and the copying of structs that begin with their size. */
#ifndef MR_BASE_ARGS_H
#define MR_BASE_ARGS_H

#include "base/status.h"
#include "base/util.h"

/* Returns MOOR_ERR_INVALID from the calling function if `pointer` is NULL. */
#define MR_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (MR_UNLIKELY((pointer) == NULL))                                                        \
            return mr_fail(MOOR_ERR_INVALID, "%s: `%s` is NULL", __func__, #pointer);              \
    } while (0)

/* Reads the caller's struct, which may be NULL or of another release, into ours. Fields it lacks
 * are zero. Fields we lack must be zero, since ignoring a request would be a silent fallback. */
moor_status mr_struct_read(void *ours, size_t size, const void *theirs);

/* Writes ours into the caller's struct, as far as that reaches, and zeroes fields we lack. */
moor_status mr_struct_write(void *theirs, const void *ours, size_t size);

/* Whether that would succeed, for a call that has much to undo. */
moor_status mr_struct_check(const void *theirs);

#endif
