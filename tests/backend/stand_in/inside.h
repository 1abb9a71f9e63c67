/* Shared by the files of the stand-in. */
#ifndef TESTS_BACKEND_STAND_IN_INSIDE_H
#define TESTS_BACKEND_STAND_IN_INSIDE_H

#include "controls.h"
#include "preload/cuda/abi.h"
#include "support/stand_in_frame.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define EXPORT(name, parameters) MOOR_API mr_cu_result name parameters;
MR_CU_REQUIRED(EXPORT)
MR_CU_OPTIONAL(EXPORT)
PRE_CALLED(EXPORT)
#define EXPORT_HOOKED(name, suffix, since, flag, parameters) EXPORT(name##suffix, parameters)
PRE_HOOKED(EXPORT_HOOKED)

extern stand_in_controls moorage_stand_in;

/* For calls whose every refusal the driver words as CUDA_ERROR_INVALID_VALUE. */
static inline mr_cu_result stand_in_invalid(mr_cu_result result)
{
    return result == MR_CU_UNKNOWN ? MR_CU_INVALID_VALUE : result;
}

/* Each entry point begins with one of these. The first needs only a running driver; the second
 * also a current context, whose device it gives; the third is for calls that a global capture
 * forbids to every thread that is not relaxed. */
mr_cu_result stand_in_enter(void);
mr_cu_result stand_in_enter_context(const char *call, int *device);
mr_cu_result stand_in_enter_unsafe(const char *call, int *device);

/* The device of a retained primary context, or -1. */
int stand_in_device_of(mr_cu_context context);
/* The other way round, or NULL. */
mr_cu_context stand_in_context_of(int device);

/* How often the device's primary context has been reset. */
unsigned stand_in_resets(int device);

#endif
