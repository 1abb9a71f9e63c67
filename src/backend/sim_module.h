/* How the library reaches the device model, which is no part of it. */
#ifndef MR_BACKEND_SIM_MODULE_H
#define MR_BACKEND_SIM_MODULE_H

#include "backend/backend.h"

/* Opens a model with default options. A program that links the model has this from sim/sim.c. The
 * library has it from sim_module.c, which loads the module. */
moor_status mr_sim_backend_open(mr_backend **backend);

/* The module's one export. It has its own copy of the base functions that keep no state; the error
 * message is the library's. Both sides are of one version, which is in the module's file name. */
typedef void mr_message_setter(const char *format, ...);
__attribute__((visibility("default"))) moor_status
mr_sim_module_open(mr_message_setter *set_message, mr_backend **backend);

#endif
