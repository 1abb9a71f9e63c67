/* Zeroing a block's own pages, so that an importer finds nothing of earlier blocks in them. */
#ifndef MR_MEMORY_SCRUB_H
#define MR_MEMORY_SCRUB_H

#include "memory/source.h"

/* For memory that no work uses, with no lock held. Done when it returns. */
moor_status mr_scrub(const mr_source *source, bool checked, uintptr_t start, size_t size);

#endif
