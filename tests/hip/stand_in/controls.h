/* What is special to the stand-in for libamdhip64. It is built once for each major version. */
#ifndef TESTS_HIP_STAND_IN_CONTROLS_H
#define TESTS_HIP_STAND_IN_CONTROLS_H

#include "backend/hip/abi.h"
#include "support/stand_in.h"

/* Change these only while no other thread is in the runtime. */
typedef struct hip_quirks {
    int version;       /* in place of the one that it was built as */
    bool no_device;    /* as where /dev/kfd cannot be opened */
    bool narrow_warps; /* an RDNA card */
    bool even_pages;   /* hipMemSetAccess refuses a mapping above the least granularity */
    bool keeps_pages;  /* hipMemGetInfo never shows a released page as free again */
} hip_quirks;

#endif
