/* What sets the kinds of memory apart. */
#ifndef MR_BASE_KIND_H
#define MR_BASE_KIND_H

#include <moorage/moorage.h>

#define MR_KINDS 3

static inline const char *mr_kind_name(moor_kind kind)
{
    static const char *const names[MR_KINDS] = {"device", "pinned", "host"};
    return names[kind];
}

#endif
