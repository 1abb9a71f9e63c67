/* What tests can do with the stand-in for any vendor's library. It runs over the device model, so
 * that the vendor's real backend runs without hardware. It adds the vendor's own rules to the
 * model's, and reports breaches in the model's verdict.
 *
 * Calls that do an operation's work pass through the model's backend table, so counters, faults and
 * the hook act as they do without the stand-in. */
#ifndef TESTS_SUPPORT_STAND_IN_H
#define TESTS_SUPPORT_STAND_IN_H

#include "sim/sim.h"

#include <stdatomic.h>

/* The exported name of a library's one stand_in_driver. */
#define STAND_IN_SYMBOL "moorage_driver"

/* A device's PCI address, from its number. No real machine has this domain. */
#define STAND_IN_BUS_FORMAT "FFFE:%02X:00.0"

/* What each vendor's stand-in says of itself. */
typedef struct stand_in_vendor {
    void *controls;            /* its own quirks and counters */
    void (*reset)(void);       /* puts those, and all its state, back to the start */
    int (*held)(void);         /* what is left that the model does not count, such as contexts */
    const char *out_of_memory; /* the vendor's name for that error */
    /* Makes a model like the vendor's devices. May be NULL. */
    void (*shape)(mr_sim_options *options);
} stand_in_vendor;

typedef struct stand_in_driver {
    /* Makes `sim` the machine and clears everything. Without one, the library makes its own. */
    void (*attach)(mr_sim *sim);
    /* The model takes this thread's next query of an event for a host wait of so long. */
    void (*set_timeout)(unsigned timeout_ms);
    const stand_in_vendor *vendor;

    mr_sim *sim;
    atomic_ulong calls;    /* every entry into the library */
    atomic_bool shut_down; /* calls fail as they do after the library's exit handler */
} stand_in_driver;

#endif
