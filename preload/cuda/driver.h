/* The driver's own functions, and the declarations of the hooks that bear their names. The preload
 * always calls the driver through DRIVER, since a bare name is the hook. */
#ifndef PRELOAD_CUDA_DRIVER_H
#define PRELOAD_CUDA_DRIVER_H

#include "preload/cuda/abi.h"

#include <moorage/moorage.h>

#include <stdatomic.h>
#include <stdbool.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarators. */
#define PRE_HOOK(name, suffix, since, flag, parameters)                                            \
    MOOR_API mr_cu_result name##suffix parameters;
#define PRE_RETRY(name, suffix, since, flag, words)                                                \
    PRE_HOOK(name, suffix, since, flag, (PRE_WORDS_##words(PRE_WORD)))
PRE_HOOKED(PRE_HOOK)
PRE_RETRIED(PRE_RETRY)

#define PRE_HOOK_FIELD(name, suffix, ...) __typeof__(name##suffix) *name##suffix;
#define PRE_CALL_FIELD(name, parameters) mr_cu_result(*name) parameters;
/* NOLINTEND(bugprone-macro-parentheses) */

/* No field is NULL. A function that is lacking gives CUDA_ERROR_NOT_FOUND. */
typedef struct pre_functions {
    PRE_HOOKED(PRE_HOOK_FIELD)
    PRE_RETRIED(PRE_HOOK_FIELD)
    PRE_CALLED(PRE_CALL_FIELD)
} pre_functions;

extern pre_library pre_libcuda;

/* For hooks. It loads the driver, since a hook may have displaced a stub that would have. */
const pre_functions *pre_driver(void);

#define DRIVER(name) (pre_driver()->name)

/* Makes `context` current for the length of `call`. */
mr_cu_result pre_within(mr_cu_context context, mr_cu_result (*call)(void));

#endif
