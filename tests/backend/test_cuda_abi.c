/* Holds our declarations of libcuda against the SDK. Most of it is decided by the compiler. */
#include "support/test.h"

#ifdef SDK_STUB_LIBRARY

/* This makes the header declare every version of a function under its exported name. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>
#include <dlfcn.h>

#if CUDA_VERSION < 12080
typedef struct mr_cu_copy_attributes CUmemcpyAttributes;
#endif

#define MR_CU_TYPEDEF(name, definition, vendor) typedef vendor name;
#include "backend/cuda/abi.h"
#if CUDA_VERSION >= 13000
#include "preload/cuda/abi.h"
#endif

#define SAME_SHAPE(name, definition, vendor)                                                       \
    _Static_assert(                                                                                \
        sizeof(definition) == sizeof(vendor) && _Alignof(definition) == _Alignof(vendor), #name);
MR_CU_TYPES(SAME_SHAPE)

#define SAME_VALUE(name, value, vendor) _Static_assert((long)(name) == (long)(vendor), #name);
MR_CU_CONSTANTS(SAME_VALUE)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a type. */
#define SAME_FUNCTION(name, parameters)                                                            \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), mr_cu_result parameters), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
MR_CU_REQUIRED(SAME_FUNCTION)

#define SAME_FIELD(ours, field, vendor, vendor_field)                                              \
    _Static_assert(offsetof(struct ours, field) == offsetof(vendor, vendor_field) &&               \
                       sizeof(((struct ours *)0)->field) == sizeof(((vendor *)0)->vendor_field),   \
                   #field)
SAME_FIELD(mr_cu_location, type, CUmemLocation, type);
SAME_FIELD(mr_cu_location, id, CUmemLocation, id);
SAME_FIELD(mr_cu_page_properties, type, CUmemAllocationProp, type);
SAME_FIELD(mr_cu_page_properties, handle_types, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(mr_cu_page_properties, location, CUmemAllocationProp, location);
SAME_FIELD(mr_cu_page_properties, rdma_capable, CUmemAllocationProp,
           allocFlags.gpuDirectRDMACapable);
SAME_FIELD(mr_cu_access, location, CUmemAccessDesc, location);
SAME_FIELD(mr_cu_access, flags, CUmemAccessDesc, flags);

#if CUDA_VERSION >= 12040
MR_CU_FABRIC_CONSTANTS(SAME_VALUE)
#endif

#if CUDA_VERSION >= 13000
MR_CU_OPTIONAL(SAME_FUNCTION)
MR_CU_BATCH_TYPES(SAME_SHAPE)
MR_CU_BATCH_CONSTANTS(SAME_VALUE)
SAME_FIELD(mr_cu_copy_attributes, source_order, CUmemcpyAttributes, srcAccessOrder);
SAME_FIELD(mr_cu_copy_attributes, flags, CUmemcpyAttributes, flags);

PRE_CU_CONSTANTS(SAME_VALUE)
PRE_CALLED(SAME_FUNCTION)
/* The header declares a per-thread variant only in place of the other, whose parameters it has. */
#undef PRE_TWO
#define PRE_TWO(X, name, suffix, further, since, parameters)                                       \
    PRE_ONE(X, name, suffix, since, parameters)
#define SAME_HOOK(name, suffix, since, flag, parameters) SAME_FUNCTION(name##suffix, parameters)
PRE_HOOKED_13_0(SAME_HOOK)
/* A call with another number of arguments would not compile. */
#define ZERO(word) 0
#define SAME_COUNT(name, suffix, since, flag, words)                                               \
    _Static_assert(sizeof name##suffix(PRE_WORDS_##words(ZERO)) == sizeof(CUresult), #name);
PRE_RETRIED(SAME_COUNT)
#endif

#include "backend/backend.h"

static void the_default_streams_have_cudas_handles(void **state)
{
    (void)state;
    assert_ptr_equal(MR_NATIVE_LEGACY, CU_STREAM_LEGACY);
    assert_ptr_equal(MR_NATIVE_PER_THREAD, CU_STREAM_PER_THREAD);
}

static void every_required_name_is_exported(void **state)
{
    (void)state;
#define NAME(name, parameters) #name,
    static const char *const names[] = {MR_CU_REQUIRED(NAME) NULL};
    void *library = dlopen(SDK_STUB_LIBRARY, RTLD_LAZY);
    assert_non_null(library);
    for (size_t i = 0; names[i] != NULL; i++) {
        if (dlsym(library, names[i]) == NULL)
            fail_msg("the SDK's libcuda lacks %s", names[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_streams_have_cudas_handles),
        cmocka_unit_test(every_required_name_is_exported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    print_message("skipped: the CUDA SDK is not installed\n");
    return 77;
}

#endif
