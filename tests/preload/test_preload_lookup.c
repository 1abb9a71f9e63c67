/* How a program that is not linked to the driver comes to the hooks. The tests run in order. */
#include "backend/stand_in/controls.h"
#include "preload/cuda/driver.h"
#include "support/test.h"

#include <dlfcn.h>
#include <string.h>

static void *driver;

static bool is_in(const void *function, const char *file)
{
    Dl_info info;
    return dladdr(function, &info) != 0 && strstr(info.dli_fname, file) != NULL;
}

#define assert_hook(function) assert_true(is_in(function, "libmoorage-preload.so"))
#define assert_drivers(function) assert_true(is_in(function, "libcuda.so.1"))

static void without_a_driver_there_are_no_hooks_and_none_is_loaded(void **state)
{
    (void)state;
    assert_non_null(dlsym(RTLD_DEFAULT, "moorage_preload_dlsym"));
    assert_null(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    assert_non_null(strstr(dlerror(), "cuMemAlloc_v2"));
    assert_null(dlsym(dlopen(NULL, RTLD_LAZY), "cuMemAlloc_v2"));
    assert_null(dlsym(dlopen("libc.so.6", RTLD_LAZY), "cuMemAlloc_v2"));
    assert_null(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

static void dlsym_keeps_its_caller(void **state)
{
    (void)state;
    void *found;
    void (*ask)(void *, const char *, void **) = dlsym(dlopen(ASKER_PATH, RTLD_LAZY), "ask");
    /* The preload lies after this program, but not after itself. */
    assert_hook(dlsym(RTLD_NEXT, "moorage_preload_dlsym"));
    assert_null(dlsym(RTLD_DEFAULT, "ask"));
    ask(RTLD_DEFAULT, "ask", &found);
    assert_ptr_equal(found, ask);
    ask(RTLD_NEXT, "moorage_preload_dlsym", &found);
    assert_null(found);
}

static void dlsym_gives_a_hook_only_for_what_the_driver_has(void **state)
{
    (void)state;
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    assert_hook(dlsym(driver, "cuMemAlloc_v2"));
    assert_null(dlerror());
    assert_drivers(dlsym(driver, "cuInit"));
    assert_null(dlsym(driver, "cuMemSetMemPool"));
    assert_non_null(dlerror());
    assert_null(dlsym(RTLD_DEFAULT, "cuMemSetMemPool"));
}

/* As the static runtime does: one dlsym, and then all through what that function gives for itself.
 */
static void *resolve(const char *name, int version, uint64_t flags)
{
    void *function = NULL;
    __typeof__(cuGetProcAddress_v2) *find = dlsym(driver, "cuGetProcAddress_v2");
    assert_int_equal(find("cuGetProcAddress", (void **)&find, 12000, 0, NULL), 0);
    assert_int_equal(find(name, &function, version, flags, NULL), 0);
    return function;
}

static void functions_are_replaced_by_name_version_and_flag(void **state)
{
    (void)state;
    assert_ptr_equal(resolve("cuMemAlloc", 3020, 0), dlsym(driver, "cuMemAlloc_v2"));
    assert_ptr_equal(resolve("cuMemAlloc", 13000, MR_CU_PER_THREAD),
                     resolve("cuMemAlloc", 3020, 0));
    assert_ptr_equal(resolve("cuMemAllocAsync", 11020, 0), dlsym(driver, "cuMemAllocAsync"));
    assert_ptr_equal(resolve("cuMemAllocAsync", 11020, MR_CU_PER_THREAD),
                     dlsym(driver, "cuMemAllocAsync_ptsz"));
    assert_ptr_equal(resolve("cuGetProcAddress", 11030, 0), dlsym(driver, "cuGetProcAddress"));
    assert_drivers(resolve("cuMemAlloc", STAND_IN_FUTURE, 0));
    assert_drivers(resolve("cuInit", 2000, 0));
    assert_null(resolve("cuMemAllocAsync", 11000, 0));
    assert_null(resolve("cuNothing", 13000, 0));
}

static void what_was_resolved_is_served(void **state)
{
    (void)state;
#define CALL(name, suffix, flags, ...)                                                             \
    assert_int_equal(((__typeof__(name##suffix) *)resolve(#name, 13000, flags))(__VA_ARGS__), 0)
    mr_cu_result cuInit(unsigned);
    mr_cu_result cuCtxPushCurrent_v2(mr_cu_context);
    mr_cu_context context;
    mr_cu_address blocks[2];
    CALL(cuInit, , 0, 0);
    CALL(cuDevicePrimaryCtxRetain, , 0, &context, 0);
    CALL(cuCtxPushCurrent, _v2, 0, context);
    CALL(cuMemAlloc, _v2, 0, &blocks[0], 100);
    CALL(cuMemAllocAsync, , MR_CU_PER_THREAD, &blocks[1], 100, NULL);
    CALL(cuMemFreeAsync, , MR_CU_PER_THREAD, blocks[1], NULL);
    CALL(cuMemFree, _v2, 0, blocks[0]);
    mr_sim *sim = ((stand_in_driver *)dlsym(driver, STAND_IN_SYMBOL))->sim;
    assert_int_equal(mr_sim_count(sim).calls_of[MR_SIM_OP_ALLOC], 0);
    assert_true(mr_sim_count(sim).calls_of[MR_SIM_OP_PAGE_CREATE] > 0);
    assert_string_equal(mr_sim_violations(sim).first, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_driver_there_are_no_hooks_and_none_is_loaded),
        cmocka_unit_test(dlsym_keeps_its_caller),
        cmocka_unit_test(dlsym_gives_a_hook_only_for_what_the_driver_has),
        cmocka_unit_test(functions_are_replaced_by_name_version_and_flag),
        cmocka_unit_test(what_was_resolved_is_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
