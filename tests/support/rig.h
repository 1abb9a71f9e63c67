/* A device model and a backend on it, for tests that run both ways: on the model itself or, when
 * MOORAGE_TEST_BACKEND names a vendor's backend, through that and the stand-in for its library.
 * MOORAGE_TEST_LIBRARY is the library's name, by default libcuda.so.1.
 *
 * Verdict, faults, hook and counters act alike both ways, but for calls that the backend answers
 * without the driver's doing the work. On cuda these are a repeated device_open or enable_peer,
 * stream_identify of a legacy or capturing stream, and whatever gives MOOR_ERR_BUSY. The model
 * never sees those.
 *
 * Rigs may be opened and closed any number of times; through the stand-in, one at a time. These
 * functions fail the running test, so they belong on its own thread. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "sim/sim.h"

/* C++ cannot read its atomics. */
#ifdef __cplusplus
typedef struct stand_in_driver stand_in_driver;
#else
#include "support/stand_in.h"
#endif

typedef struct test_rig {
    mr_sim *sim;
    mr_backend *backend;
    stand_in_driver *driver;            /* NULL on the model itself */
    struct stand_in_controls *stand_in; /* the controls of libcuda's; NULL on any other */
} test_rig;

/* `options` may be NULL. */
test_rig rig_open(const mr_sim_options *options);

/* The same in two steps, between which a stand-in's quirks can be set. */
test_rig rig_open_model(const mr_sim_options *options);
void rig_open_backend(test_rig *rig);

/* Whether rigs go through a stand-in whose name begins so, such as "hip" or "ascend_24". */
bool rig_on(const char *prefix);

/* Where vendors differ. hip and ascend have no event for a whole device and wait for a stream that
 * is destroyed, so there the host cannot get past stalled work. */
#define RIG_MAPS (!rig_on("hip_5"))
#define RIG_MAPS_FOR_PEERS (RIG_MAPS && !rig_on("hip_7_14") && !rig_on("hip_7_15"))
#define RIG_NEVER_WAITS (!rig_on("hip") && !rig_on("ascend"))
#define RIG_SYNCS_BESIDE_CAPTURES (!rig_on("ascend"))
#define RIG_GATHERS RIG_NEVER_WAITS
#define RIG_BATCHES (!rig_on("hip_5") && !rig_on("hip_6") && !rig_on("ascend_24"))
#define RIG_HAS_THREAD_STREAMS (!rig_on("ascend"))
#define RIG_WATCHES_GRAPHS (!rig_on("hip_5"))

/* Closes the backend and the model, and judges nothing. */
void rig_close(test_rig *rig);

/* Ends every stall, lets all work finish, and expects no violation. */
void rig_assert_clean(test_rig *rig);

/* The same, then expects that nothing is still held, and closes. */
void rig_finish(test_rig *rig);

/* Makes a device the calling thread's current one, as an application would with its vendor's own
 * calls. MOOR_NO_DEVICE undoes that, and must come before the next choice or the rig's end. */
void rig_choose_device(test_rig *rig, int device);

/* A function of the rig's stand-in. */
void (*rig_symbol(const char *name))(void);

/* The stand-in that LD_LIBRARY_PATH leads to. */
stand_in_driver *rig_load_stand_in(void);

#endif
