/* The reading of frames, against an imitation of CPython 3.11 that ends at a chosen moment. Real
 * interpreters are in tests/python/test_run_report.py. */
#include "support/test.h"

#include "record/python.h"

#include <string.h>

#define FOR_DLSYM(declaration)                                                                     \
    MOOR_API declaration;                                                                          \
    declaration

MOOR_API char PyCode_Type, PyUnicode_Type, PyModule_Create2, PyCode_Addr2Line;

static const void *file[16];
static const void *code[32] = {[1] = &PyCode_Type, [14] = file};
static const void *frame[8] = {[4] = code, [7] = code + 23};
/* A thread with no loop of the interpreter under way has the second structure inside the first. */
static const void *thread[16];

/* That it may still make, or -1 once it has ended. */
static int calls_left;

static void count_call(void)
{
    if (calls_left >= 0 && calls_left-- == 0)
        memset((void *)thread, 0xdd, sizeof thread);
}

FOR_DLSYM(const char *Py_GetVersion(void))
{
    return "3.11.0";
}

FOR_DLSYM(int Py_IsInitialized(void))
{
    bool running = calls_left >= 0;
    count_call();
    return running;
}

FOR_DLSYM(const void *PyGILState_GetThisThreadState(void))
{
    count_call();
    return (const void *)thread;
}

static size_t frames_if_it_ends_after(int calls)
{
    mr_python_frame frames[4];
    thread[7] = (const void *)&thread[10];
    thread[11] = (const void *)frame;
    calls_left = calls;
    return mr_python_frames(frames, MR_COUNT(frames));
}

/* As for a daemon thread that allocates while the main thread exits. */
static void a_state_that_the_interpreter_has_freed_is_not_followed(void **state)
{
    (void)state;
    assert_true(mr_python_find());
    assert_int_equal(frames_if_it_ends_after(100), 1);
    for (int calls = -1; calls < 3; calls++)
        assert_int_equal(frames_if_it_ends_after(calls), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_state_that_the_interpreter_has_freed_is_not_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
