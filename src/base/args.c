#include "base/args.h"

#include <string.h>

/* No struct will ever be this large, so such a size was never initialised. */
#define LARGEST_STRUCT 4096

static moor_status size_of(const void *theirs, size_t *size)
{
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof(size_t) || *size > LARGEST_STRUCT || *size % sizeof(size_t) != 0)
        return mr_fail(MOOR_ERR_INVALID, "struct_size is %zu; start from the struct's _INIT macro",
                       *size);
    return MOOR_OK;
}

moor_status mr_struct_read(void *ours, size_t size, const void *theirs)
{
    size_t their_size;
    memset(ours, 0, size);
    if (theirs == NULL)
        return MOOR_OK;
    MR_TRY(size_of(theirs, &their_size));
    for (size_t i = size; i < their_size; i++) {
        if (((const char *)theirs)[i] != 0)
            return mr_fail(MOOR_ERR_UNSUPPORTED,
                           "a field at offset %zu is set, which only a later release knows", i);
    }
    memcpy(ours, theirs, mr_min(size, their_size));
    return MOOR_OK;
}

moor_status mr_struct_write(void *theirs, const void *ours, size_t size)
{
    size_t their_size;
    MR_TRY(size_of(theirs, &their_size));
    size_t shared = mr_min(size, their_size);
    memcpy((char *)theirs + sizeof(size_t), (const char *)ours + sizeof(size_t),
           shared - sizeof(size_t));
    memset((char *)theirs + shared, 0, their_size - shared);
    return MOOR_OK;
}

moor_status mr_struct_check(const void *theirs)
{
    size_t size;
    return size_of(theirs, &size);
}
