/* How a program that is not linked to HIP's runtime comes to the hooks. The tests run in order. */
#include "hip/stand_in/controls.h"
#include "preload/hip/runtime.h"
#include "support/test.h"

#include <dlfcn.h>
#include <string.h>

static void *runtime;

#define FOUND(name) ((__typeof__(name) *)dlsym(runtime, #name))

static bool is_in(const void *function, const char *file)
{
    Dl_info info;
    return dladdr(function, &info) != 0 && strstr(info.dli_fname, file) != NULL;
}

#define assert_hook(function) assert_true(is_in(function, "libmoorage-preload.so"))
#define assert_runtimes(function) assert_true(is_in(function, "libamdhip64"))

static stand_in_driver *stand_in(void)
{
    return dlsym(runtime, STAND_IN_SYMBOL);
}

static void without_a_runtime_there_are_no_hooks_and_none_is_loaded(void **state)
{
    (void)state;
    assert_null(dlsym(RTLD_DEFAULT, "hipMalloc"));
    assert_non_null(strstr(dlerror(), "hipMalloc"));
    assert_null(dlopen("libamdhip64.so.7", RTLD_LAZY | RTLD_NOLOAD));
}

static void dlsym_gives_a_hook_only_for_what_the_runtime_has(void **state)
{
    (void)state;
    runtime = dlopen("libamdhip64.so.7", RTLD_NOW);
    assert_hook(dlsym(runtime, "hipMalloc"));
    assert_null(dlerror());
    assert_runtimes(dlsym(runtime, "hipSetDevice"));
    assert_null(dlsym(runtime, "hipModuleLoad"));
    assert_non_null(dlerror());
    assert_null(dlsym(RTLD_DEFAULT, "hipModuleLoad"));
}

static void the_runtimes_own_lookup_gives_hooks_whichever_dlsym_it_has(void **state)
{
    (void)state;
    void *function;
    hip_quirks *quirks = stand_in()->vendor->controls;
    for (int deep = 0; deep < 2; deep++) {
        quirks->binds_deeply = deep != 0;
        assert_int_equal(FOUND(hipGetProcAddress)("hipFree", &function, 701, 0, NULL), 0);
        assert_hook(function);
        assert_ptr_equal(function, FOUND(hipFree));
        assert_int_equal(FOUND(hipGetProcAddress)("hipSetDevice", &function, 701, 0, NULL), 0);
        assert_runtimes(function);
        assert_int_equal(FOUND(hipGetProcAddress)("hipNothing", &function, 701, 0, NULL),
                         MR_HIP_INVALID_VALUE);
    }
}

static void what_was_resolved_is_served(void **state)
{
    (void)state;
    void *block;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(FOUND(hipMalloc)(&block, 100), 0);
        assert_int_equal(FOUND(hipFree)(block), 0);
    }
    assert_int_equal(mr_sim_count(stand_in()->sim).calls_of[MR_SIM_OP_ALLOC], 1);
    assert_string_equal(mr_sim_violations(stand_in()->sim).first, "");
}

/* Moorage's backend is hip here, so its memory must not be given to CUDA's calls. */
static void cuda_beside_it_is_left_to_its_driver(void **state)
{
    (void)state;
    void *driver = dlopen(CUDA_PATH, RTLD_NOW);
    void *context;
    uint64_t address;
#define CUDA(name, types, ...)                                                                     \
    assert_int_equal(((unsigned(*) types)dlsym(driver, #name))(__VA_ARGS__), 0)
    assert_hook(dlsym(driver, "cuMemAlloc_v2"));
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxPushCurrent_v2, (void *), context);
    CUDA(cuMemAlloc_v2, (uint64_t *, size_t), &address, 100);
    mr_sim *sim = ((stand_in_driver *)dlsym(driver, STAND_IN_SYMBOL))->sim;
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_ALLOC], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_runtime_there_are_no_hooks_and_none_is_loaded),
        cmocka_unit_test(dlsym_gives_a_hook_only_for_what_the_runtime_has),
        cmocka_unit_test(the_runtimes_own_lookup_gives_hooks_whichever_dlsym_it_has),
        cmocka_unit_test(what_was_resolved_is_served),
        cmocka_unit_test(cuda_beside_it_is_left_to_its_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
