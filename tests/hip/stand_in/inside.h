/* Shared by the files of the stand-in. */
#ifndef TESTS_HIP_STAND_IN_INSIDE_H
#define TESTS_HIP_STAND_IN_INSIDE_H

#include "controls.h"
#include "preload/hip/abi.h"
#include "support/stand_in_frame.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define EXPORT(name, parameters) MOOR_API mr_hip_result name parameters;
MR_HIP_REQUIRED(EXPORT)
MR_HIP_REQUIRED_6(EXPORT)
MR_HIP_OPTIONAL_7_1(EXPORT)
PRE_HIP_HOOKED(EXPORT)
PRE_HIP_CALLED(EXPORT)
MOOR_API mr_hip_error_name hipGetErrorName;
MOOR_API mr_hsa_dmabuf_export hsa_amd_portable_export_dmabuf;

extern hip_quirks quirks;

static inline bool since(int major, int minor)
{
    return quirks.version >= MR_HIP_VERSION(major, minor);
}

static inline bool is_release(int major, int minor)
{
    return since(major, minor) && !since(major, minor + 1);
}

/* Makes it the thread's last error, as stand_in_result does too. */
mr_hip_result refuse(mr_hip_result result);

/* The function that the runtime reaches when it calls one that it exports. Before 6 that is the
 * first which the loader finds. */
void *exported(const char *name, void *own);
#define EXPORTED(name) ((__typeof__(name) *)exported(#name, (void *)(name)))

#define BREACH(result, text) refuse(stand_in_breach(result, __func__, text))

/* For calls whose every refusal the runtime words as hipErrorInvalidValue. */
static inline mr_hip_result as_invalid(mr_hip_result result)
{
    return result == MR_HIP_UNKNOWN ? refuse(MR_HIP_INVALID_VALUE) : result;
}

/* Each entry point begins with one of these. The second gives the thread's device, and starts it.
 * The third is for calls that a global capture forbids to every thread that is not relaxed. */
mr_hip_result enter(void);
mr_hip_result enter_device(int *device);
mr_hip_result enter_unsafe(const char *call, int *device);

/* The same for a stream, which knows its device unless it is a default one. */
mr_hip_result enter_stream(const char *call, mr_hip_stream stream, int *device);

/* wait.c: the runtime waits of its own accord. That ruins no capture, and tells the host nothing.
 */
mr_hip_result wait_for_legacy_stream(const char *call, int device);
mr_hip_result wait_for_device(const char *call, int device);

/* records.c: pages and mappings, where a rule needs more of them than the model knows. */
void note_page(mr_hip_page page, int fd, bool imported);
void note_release(mr_hip_page page);
void note_mapping(uintptr_t address, size_t size, mr_hip_page page);
void note_unmapping(uintptr_t address);
void reset_records(void);
/* Puts `file` behind the descriptor that the runtime holds for the page, and gives that. */
int held_descriptor(mr_hip_page page, int file);
bool descriptors_are_intact(uintptr_t address, size_t size);
bool sums_up_to(size_t size);

/* memory.c: what a reset of the device frees. */
mr_hip_result purge_allocations(int device);
void reset_allocations(void);

/* pages.c and pin.c */
size_t bytes_kept(void);
void reset_pages(void);
void reset_registrations(void);
int doubled_registrations(void);

#endif
