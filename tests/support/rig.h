/* A device model and a backend on it, for tests that run both ways: on the model itself or, when
 * MOORAGE_TEST_BACKEND=cuda, through the real cuda backend and the stand-in for its driver.
 *
 * Verdict, faults, hook and counters act alike both ways, but for calls that the cuda backend
 * answers without the driver's doing the work: a repeated device_open or enable_peer,
 * stream_identify of a legacy or capturing stream, and whatever gives MOOR_ERR_BUSY. The model
 * never sees those.
 *
 * Rigs may be opened and closed any number of times; through the stand-in, one at a time. These
 * functions fail the running test, so they belong on its own thread. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "backend/sim/sim.h"

typedef struct test_rig {
    mr_sim *sim;
    mr_backend *backend;
    struct stand_in_controls *stand_in; /* NULL on the model itself */
} test_rig;

/* `options` may be NULL. */
test_rig rig_open(const mr_sim_options *options);

/* Closes the backend and the model, and judges nothing. */
void rig_close(test_rig *rig);

/* Ends every stall, lets all work finish, and expects no violation. */
void rig_assert_clean(test_rig *rig);

/* The same, then expects that nothing is still held, and closes. */
void rig_finish(test_rig *rig);

/* The stand-in that LD_LIBRARY_PATH leads to. */
struct stand_in_controls *rig_load_stand_in(void);

#endif
