/* Shared by the files of the stand-in. */
#ifndef TESTS_ASCEND_STAND_IN_INSIDE_H
#define TESTS_ASCEND_STAND_IN_INSIDE_H

#include "backend/span.h"
#include "controls.h"
#include "support/stand_in_frame.h"

#include <pthread.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are parts of a declarator. */
#define EXPORT(name, parameters) MOOR_API mr_acl_result name parameters;
MR_ACL_REQUIRED(EXPORT)
MR_ACL_OPTIONAL(EXPORT)
MR_HAL_CALLS(EXPORT)
MR_DSMI_CALLS(EXPORT)
MOOR_API const char *aclrtGetSocName(void);
/* For applications alone. */
MOOR_API mr_acl_result aclrtResetDevice(int32_t device);

extern ascend_controls controls;

#define BREACH(result, text) stand_in_breach(result, __func__, text)

#define PHYSICAL_ID(device) (4U + (uint32_t)(device))

/* Each entry point begins with one of these. The second needs a context, whose device it gives, and
 * the third also a stream of that context. */
mr_acl_result enter(void);
mr_acl_result enter_context(const char *call, int *device);
mr_acl_result enter_stream(const char *call, void *stream, int *device);

/* For HAL, which numbers all devices and not only the visible ones. */
mr_acl_result enter_hal(const char *call, uint32_t logic_id, int *device);
mr_acl_result hal_result(moor_status status);

bool is_relaxed(void);
bool is_linked(int from, int owner);
bool is_recent(void);

/* ---- Records of what the model does not know. The lock guards all trees of them, and is held
 * across no call of the model's table, whose hook may block. ---- */

extern pthread_mutex_t records_lock;

/* A zeroed record of `size` bytes, which begins with its span. */
void *add_record(mr_span **tree, uintptr_t start, size_t length, size_t size);
void *find_record(mr_span *const *tree, uintptr_t address);
void drop_record(mr_span **tree, void *record);
void drop_records(mr_span **tree);

void reset_memory(void);
void reset_pages(void);
void reset_registrations(void);
void reset_sharing(void);
void reset_streams(void);

/* The model's address for a pointer that aclrtMallocAlign32 or aclrtMallocHost gave. */
uintptr_t allocation_of(const void *pointer);

/* For pages: the second is for one that is about to be released. */
bool is_imported(const void *page);
void forget_shared(const void *page);

/* Whether an address is of an imported page, and whether of an imported allocation: any, or with
 * `far` one that is another device's. */
bool in_imported_page(const void *pointer);
bool in_imported_allocation(const void *pointer, bool far);

/* Brings the access to mappings into line with a link that has changed. */
void follow_link(int from, int owner);

/* Whether HAL has registered it, in which case ACL knows nothing of it. */
bool pinned_beneath_acl(uintptr_t address);

#endif
