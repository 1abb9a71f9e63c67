/* Each thread's last error. Before HIP 7 it is the result of the last call, and from then on that
 * of the last failure, until it is read. The calls of the preload and of Moorage must show in
 * neither.
 *
 * So a hook that makes any begins with pre_hip_begin. It ends with pre_hip_finish, or else with
 * pre_hip_clear and then the program's own call. */
#ifndef PRELOAD_HIP_ERRORS_H
#define PRELOAD_HIP_ERRORS_H

#include "preload/core/cache.h"
#include "preload/core/callers.h"
#include "preload/hip/runtime.h"

/* Sets aside an error that the program has yet to read. */
void pre_hip_begin(void);

/* Forgets the failures since then. */
void pre_hip_clear(void);

/* Makes `result` that of the thread's last call, and returns it. */
mr_hip_result pre_hip_finish(mr_hip_result result);

/* The same for a bad argument. It needs no pre_hip_begin, since it replaces any earlier error. */
mr_hip_result pre_hip_refuse(void);

/* The result of the program's call, which is made again without the cache if memory was short. It
 * is so even if there was none, since looking may have changed the last error. */
#define PRE_HIP_RETRYING(call)                                                                     \
    __extension__({                                                                                \
        pre_hip_clear();                                                                           \
        mr_hip_result result_ = (call);                                                            \
        if (result_ == MR_HIP_OUT_OF_MEMORY && pre_context != NULL) {                              \
            (void)pre_cache_release();                                                             \
            pre_hip_clear();                                                                       \
            result_ = (call);                                                                      \
        }                                                                                          \
        result_;                                                                                   \
    })

/* The whole of a hook that does no more than that. */
#define PRE_HIP_WITH_ROOM(call)                                                                    \
    (pre_hip_passes(PRE_CALLER) ? (call) : (pre_hip_begin(), PRE_HIP_RETRYING(call)))

#endif
