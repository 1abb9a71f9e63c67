/* What is special to the stand-in for Ascend's libraries. One file stands for ACL, HAL and DSMI. It
 * is built for driver 25 with a recent CANN, and for driver 24 with an older one. */
#ifndef TESTS_ASCEND_STAND_IN_CONTROLS_H
#define TESTS_ASCEND_STAND_IN_CONTROLS_H

#include "backend/ascend/abi.h"
#include "support/stand_in.h"

typedef struct ascend_controls {
    /* Change these only while no other thread is in the libraries. */
    const char *version; /* the driver's */
    bool small_chip;     /* a 310P: 1023 events, no aclrtHostRegister, and no pass through PCIe */
    bool chip_950;       /* its copies between devices are undefined on imported memory */
    bool old_kernel;     /* Linux 5.10 or earlier, where only locked memory may be registered */
    bool least_aligned;  /* allocations have only the 64 bytes that are promised */
    bool maps_once;      /* a page cannot be at two addresses */
    bool no_huge_pages;  /* none is left */

    atomic_int device_counts[MR_MAX_DEVICES]; /* raised by aclrtSetDevice */
    atomic_uint last_policy;                  /* of an allocation of HBM */
    atomic_int registered_by_acl;
    atomic_int registered_by_hal;
    atomic_uint last_logic_id; /* given to halHostRegister */
    atomic_int most_events;    /* on one device at once */
} ascend_controls;

#endif
