/* A plug-in's use of the library: loaded, left with threads running, unloaded, and loaded again. */
#include "support/child.h"

#include <moorage/client.h>
#include <moorage/share.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void *library;

static void (*find(const char *name))(void)
{
    void (*function)(void);
    void *found = dlsym(library, name);
    must(found != NULL);
    memcpy(&function, &found, sizeof function);
    return function;
}

#define CALL(name, ...) must_do(((__typeof__(&(name)))find(#name))(__VA_ARGS__))

static void load_twice(void)
{
    moor_context *contexts[2];
    moor_pool *pool;
    moor_ticket ticket;
    void *block;
    void *view;
    library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
    must(library != NULL);
    CALL(moor_context_default, &contexts[0]);
    CALL(moor_pool_default, contexts[0], MOOR_DEVICE, 0, &pool);
    CALL(moor_alloc, pool, 100, NULL, &block);
    memcpy(block, "kept", 5);
    CALL(moor_export, contexts[0], block, &ticket);
    must(dlclose(library) == 0);

    /* Its handlers of fork run, and the broker's thread still answers. */
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    int status = -1;
    must(waitpid(child, &status, 0) == child && status == 0);
    library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
    must(library != NULL);
    CALL(moor_context_default, &contexts[1]);
    CALL(moor_import, contexts[1], &ticket, 0, &view, NULL);
    must(contexts[1] == contexts[0] && strcmp(view, "kept") == 0);
    must(dlclose(library) == 0);
}

static void nothing_crashes_and_memory_stays(void **state)
{
    (void)state;
    assert_int_equal(setenv("MOORAGE_BACKEND", "host", 1), 0);
    assert_int_equal(child_finish(child_start(load_twice)), 0);
}

static void a_plug_in_with_the_static_library_stays_loaded(void **state)
{
    (void)state;
    moor_context *context;
    assert_int_equal(setenv("MOORAGE_BACKEND", "host", 1), 0);
    library = dlopen(PLUG_IN_PATH, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    CALL(moor_open, NULL, &context);
    CALL(moor_close, context);
    assert_int_equal(dlclose(library), 0);
    assert_non_null(dlopen(PLUG_IN_PATH, RTLD_NOW | RTLD_NOLOAD));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_crashes_and_memory_stays),
        cmocka_unit_test(a_plug_in_with_the_static_library_stays_loaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
