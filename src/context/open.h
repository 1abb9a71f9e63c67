/* For the CLI and tests, which set a backend up themselves. */
#ifndef MR_CONTEXT_OPEN_H
#define MR_CONTEXT_OPEN_H

#include "backend/backend.h"

/* moor_open on a backend that stays the caller's: close it after the context. Such a context is
 * never recorded, or a replay could overwrite its own trace. */
moor_status mr_open_on(mr_backend *backend, const moor_options *options, moor_context **context);

#endif
