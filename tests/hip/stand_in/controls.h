/* What is special to the stand-in for libamdhip64. It is built once for each of several releases.
 */
#ifndef TESTS_HIP_STAND_IN_CONTROLS_H
#define TESTS_HIP_STAND_IN_CONTROLS_H

#include "backend/hip/abi.h"
#include "support/stand_in.h"

/* What a build of 7.14 does with a descriptor that it imports. */
typedef enum hip_import {
    KEEPS_NUMBER,     /* and reads it when access is set */
    KEEPS_AND_CLOSES, /* too, when the page goes */
    NEEDS_NO_NUMBER,  /* as other releases */
} hip_import;

/* Change these only while no other thread is in the runtime. */
typedef struct hip_quirks {
    int version;          /* in place of the one that it was built as */
    bool no_device;       /* as where /dev/kfd cannot be opened */
    bool narrow_warps;    /* an RDNA card */
    bool keeps_pages;     /* hipMemGetInfo never shows a released page as free again */
    bool import_by_value; /* before 7.1 too, as in 7.0.2.2 */
    bool calls_itself;    /* from 6 on too, where the loader's symbols come first */
    bool binds_deeply;    /* loaded with RTLD_DEEPBIND, so that its dlsym is glibc's */
    bool wide_attributes; /* a pointer's size and id take 64 bits, as in CUDA */
    hip_import import;
    /* As in 7.0 to 7.2, hipMemSetAccess sums the sizes of mappings, wherever they lie, and must
     * meet its own size on the way. Their order is the host heap's: here the oldest or the newest
     * is first. */
    bool sums_oldest_first;
    bool sums_newest_first;
} hip_quirks;

#endif
