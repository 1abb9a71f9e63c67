/* The driver's own functions, and the declarations of the hooks that bear their names. The preload
 * always calls the driver through DRIVER, since a bare name is the hook. */
#ifndef PRELOAD_DRIVER_H
#define PRELOAD_DRIVER_H

#include "preload/abi.h"

#include <moorage/moorage.h>

#include <stdatomic.h>
#include <stdbool.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarators. */
#define PRE_HOOK(name, suffix, since, flag, parameters)                                            \
    MOOR_API mr_cu_result name##suffix parameters;
#define PRE_WORD(word) uintptr_t word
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

typedef void pre_function(void);
typedef void *pre_dlsym_fn(void *handle, const char *name);

/* The dlsym that the process would have without the preload. Safe before any constructor. */
pre_dlsym_fn *pre_next_dlsym(void);

/* For hooks. It loads the driver, since a hook may have displaced a stub that would have. */
const pre_functions *pre_driver(void);

/* The function at that offset in the table, or NULL if it is lacking or the driver is not loaded.
 */
pre_function *pre_driver_function(size_t offset);

#define DRIVER(name) (pre_driver()->name)

/* Makes `context` current for the length of `call`. */
mr_cu_result pre_within(mr_cu_context context, mr_cu_result (*call)(void));

#endif
