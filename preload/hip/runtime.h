/* The runtime's own functions, and the declarations of the hooks that bear their names. The preload
 * always calls the runtime through RUNTIME, since a bare name is the hook. */
#ifndef PRELOAD_HIP_RUNTIME_H
#define PRELOAD_HIP_RUNTIME_H

#include "preload/core/library.h"
#include "preload/hip/abi.h"

#include <moorage/moorage.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarators. */
#define PRE_HIP_HOOK(name, parameters) MOOR_API mr_hip_result name parameters;
#define PRE_HIP_RETRY(name, words) PRE_HIP_HOOK(name, (PRE_WORDS_##words(PRE_WORD)))
PRE_HIP_HOOKED(PRE_HIP_HOOK)
PRE_HIP_RETRIED(PRE_HIP_RETRY)

#define PRE_HIP_RETRY_FIELD(name, words) __typeof__(name) *name;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct pre_hip_functions {
    PRE_HIP_HOOKED(MR_HIP_POINTER_TO)
    PRE_HIP_RETRIED(PRE_HIP_RETRY_FIELD)
    PRE_HIP_CALLED(MR_HIP_POINTER_TO)
} pre_hip_functions;

extern pre_library pre_libamdhip;

/* Never NULL. A function that is lacking gives hipErrorNotFound. */
pre_function *pre_hip_function(size_t offset, const char *symbol);

#define RUNTIME(name)                                                                              \
    ((__typeof__(((pre_hip_functions *)0)->name))pre_hip_function(                                 \
        offsetof(pre_hip_functions, name), #name))

/* Whether the call from `caller` has to go on untouched. The runtime calls some of its exported
 * functions itself, even while Moorage is in it and holds a lock. */
bool pre_hip_passes(const void *caller);

/* The major version, or 0 if the runtime does not say. */
int pre_hip_major(void);

/* The stream that a call means, and that which its per-thread form means. Some calls know the
 * legacy stream only as NULL. */
static inline mr_hip_stream pre_hip_stream(mr_hip_stream stream)
{
    return stream != PRE_HIP_LEGACY ? stream : NULL;
}

static inline mr_hip_stream pre_hip_per_thread(mr_hip_stream stream)
{
    return pre_hip_stream(stream) != NULL ? stream : PRE_HIP_PER_THREAD;
}

#endif
