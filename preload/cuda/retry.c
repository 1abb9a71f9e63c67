/* The calls that are the driver's alone, but may need memory that Moorage has cached. */
#include "preload/cuda/cache.h"

#define RETRY(name, suffix, since, flag, words)                                                    \
    mr_cu_result name##suffix(PRE_WORDS_##words(PRE_WORD))                                         \
    {                                                                                              \
        return PRE_RETRYING(DRIVER(name##suffix)(PRE_WORDS_##words(PRE_PASS)));                    \
    }
PRE_RETRIED(RETRY)
