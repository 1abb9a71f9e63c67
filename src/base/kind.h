/* What sets the kinds of memory apart. */
#ifndef MR_BASE_KIND_H
#define MR_BASE_KIND_H

#include <moorage/moorage.h>

#include <stdbool.h>

#define MR_KINDS 9

#define MR_KIND_BIT(kind) ((uint32_t)1 << (kind))
#define MR_ALL_KINDS (MR_KIND_BIT(MR_KINDS) - 1)
/* Every backend has these. */
#define MR_COMMON_KINDS                                                                            \
    (MR_KIND_BIT(MOOR_DEVICE) | MR_KIND_BIT(MOOR_PINNED) | MR_KIND_BIT(MOOR_HOST))

static inline const char *mr_kind_name(moor_kind kind)
{
    static const char *const names[MR_KINDS] = {"device",
                                                "pinned",
                                                "host",
                                                "managed",
                                                "fine_grained",
                                                "uncached",
                                                "pinned_coherent",
                                                "pinned_noncoherent",
                                                "write_combined"};
    return names[kind];
}

/* Only queued work touches it, so stream order is enough to reuse it. */
static inline bool mr_kind_on_device(moor_kind kind)
{
    return kind == MOOR_DEVICE || kind == MOOR_FINE_GRAINED || kind == MOOR_UNCACHED;
}

static inline bool mr_kind_pinned(moor_kind kind)
{
    return kind == MOOR_PINNED || kind == MOOR_PINNED_COHERENT || kind == MOOR_PINNED_NONCOHERENT ||
           kind == MOOR_WRITE_COMBINED;
}

/* It is in RAM for good. Managed memory is neither this nor on a device. */
static inline bool mr_kind_on_host(moor_kind kind)
{
    return kind == MOOR_HOST || mr_kind_pinned(kind);
}

/* The others come only from a device's driver. */
static inline bool mr_kind_needs_no_device(moor_kind kind)
{
    return kind == MOOR_HOST || kind == MOOR_PINNED;
}

#endif
