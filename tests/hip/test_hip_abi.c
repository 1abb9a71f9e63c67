/* Holds our declarations of libamdhip64 against the installed header, as far as its version goes,
 * and loads the real library. Most of it is decided by the compiler. */
#include "support/test.h"

#ifdef __HIP_PLATFORM_AMD__

#include <hip/hip_runtime_api.h>
#include <string.h>
#include <unistd.h>

#define SINCE(major, minor) (HIP_VERSION >= (major)*10000000 + (minor)*100000)

#if !SINCE(6, 0)
typedef struct mr_hip_user_object_tag *hipUserObject_t;
#endif
#if !SINCE(7, 1)
typedef struct mr_hip_copy_attributes hipMemcpyAttributes;
#endif

#define MR_HIP_TYPEDEF(name, definition, vendor) typedef vendor name;
#include "backend/hip/abi.h"

#define SAME_SHAPE(name, definition, vendor)                                                       \
    _Static_assert(                                                                                \
        sizeof(definition) == sizeof(vendor) && _Alignof(definition) == _Alignof(vendor), #name);
#define SAME_VALUE(name, value, vendor) _Static_assert((long)(name) == (long)(vendor), #name);
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a type. */
#define SAME_FUNCTION(name, parameters)                                                            \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), mr_hip_result parameters), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
#define SAME_FIELD(ours, field, vendor, vendor_field)                                              \
    _Static_assert(offsetof(struct ours, field) == offsetof(vendor, vendor_field) &&               \
                       sizeof(((struct ours *)0)->field) == sizeof(((vendor *)0)->vendor_field),   \
                   #field)

MR_HIP_TYPES(SAME_SHAPE)
MR_HIP_CONSTANTS(SAME_VALUE)
MR_HIP_REQUIRED(SAME_FUNCTION)
SAME_VALUE(MR_HIP_HOST_COHERENT, , hipHostMallocCoherent)
SAME_VALUE(MR_HIP_HOST_NONCOHERENT, , hipHostMallocNonCoherent)
SAME_FIELD(mr_hip_pointer, device, hipPointerAttribute_t, device);
SAME_FIELD(mr_hip_pointer, managed, hipPointerAttribute_t, isManaged);
SAME_FIELD(mr_hip_location, type, hipMemLocation, type);
SAME_FIELD(mr_hip_location, id, hipMemLocation, id);

#if SINCE(6, 0)
MR_HIP_TYPES_6(SAME_SHAPE)
MR_HIP_CONSTANTS_6(SAME_VALUE)
MR_HIP_REQUIRED_6(SAME_FUNCTION)
SAME_FIELD(mr_hip_pointer, type, hipPointerAttribute_t, type);
SAME_FIELD(mr_hip_page_properties, type, hipMemAllocationProp, type);
SAME_FIELD(mr_hip_page_properties, handle_types, hipMemAllocationProp, requestedHandleType);
SAME_FIELD(mr_hip_page_properties, location, hipMemAllocationProp, location);
SAME_FIELD(mr_hip_access, location, hipMemAccessDesc, location);
SAME_FIELD(mr_hip_access, flags, hipMemAccessDesc, flags);
#else
MR_HIP_CONSTANTS_5(SAME_VALUE)
SAME_FIELD(mr_hip_pointer, type, hipPointerAttribute_t, memoryType);
#endif

#if SINCE(7, 1)
MR_HIP_OPTIONAL_7_1(SAME_FUNCTION)

#include "preload/core/library.h"
#include "preload/hip/abi.h"

/* This form came with 7.2. */
#define hipGetProcAddress_spt hipGetProcAddress
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define ZERO(word) 0
#define SAME_COUNT(name, words)                                                                    \
    _Static_assert(sizeof name(PRE_WORDS_##words(ZERO)) == sizeof(hipError_t), #name);
SAME_SHAPE(mr_hip_extent, struct mr_hip_extent, hipExtent)
SAME_FIELD(mr_hip_pointer, flags, hipPointerAttribute_t, allocationFlags);
PRE_HIP_CONSTANTS(SAME_VALUE)
PRE_HIP_HOOKED(SAME_FUNCTION)
PRE_HIP_CALLED(SAME_FUNCTION)
PRE_HIP_RETRIED(SAME_COUNT)
#endif

#include "backend/backend.h"

static void the_threads_default_stream_has_hips_handle(void **state)
{
    (void)state;
    assert_ptr_equal(MR_NATIVE_PER_THREAD, hipStreamPerThread);
}

/* A function that is missing would be named in place of that. */
static void the_real_library_has_every_function_and_no_device(void **state)
{
    (void)state;
    moor_context *context = NULL;
    moor_options options = {sizeof options, .backend = "hip"};
    skip_unless(access("/dev/kfd", F_OK) != 0);
    assert_status(moor_open(&options, &context), MOOR_ERR_NO_DRIVER);
    assert_string_equal(moor_error_message(), "the HIP runtime finds no device (hipErrorNoDevice)");

    assert_ok(moor_open(NULL, &context));
    assert_string_not_equal(moor_backend_name(context), "hip");
    assert_ok(moor_close(context));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_threads_default_stream_has_hips_handle),
        cmocka_unit_test(the_real_library_has_every_function_and_no_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    print_message("skipped: HIP's headers are not installed (tools/setup.sh hip)\n");
    return 77;
}

#endif
