/* The reading of frames, against an imitation of CPython 3.11 that frees a thread's state as it
 * exits. Real interpreters are in tests/python/test_run_report.py. */
#include "support/test.h"

#include "record/python.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#define DESTRUCTOR 6

#define FOR_DLSYM(declaration)                                                                     \
    MOOR_API declaration;                                                                          \
    declaration

MOOR_API void (*PyCode_Type[8])(void *code);
MOOR_API char PyUnicode_Type, PyModule_Create2, PyCode_Addr2Line, PyErr_Clear;

static const void *file[16];
static const void *code[32] = {[1] = PyCode_Type, [14] = file};
static const void *frame[8] = {[4] = code, [7] = code + 23};
static const void *loop[2] = {[1] = frame};
static const void *main_state[16] = {[7] = loop};
static const void **daemon_state;
static _Thread_local const void **own_state;

static int (*pending)(void *);
static void *(*at_exit)(void *, void *);
static bool exit_during_next_read;
static pthread_t exiting;

/* It never clears the flag of Py_IsInitialized, since a reader may have seen that just before. */
static void *exit_interpreter(void *unused)
{
    own_state = main_state;
    (void)pending(unused);
    (void)at_exit(NULL, NULL);
    (void)munmap((void *)daemon_state, sizeof main_state);
    return (void *)mr_python_frames(mr_python_stack(), &(mr_python_frame){0}, 1);
}

FOR_DLSYM(const char *Py_GetVersion(void))
{
    return "3.11.0";
}

FOR_DLSYM(int Py_IsInitialized(void))
{
    return 1;
}

FOR_DLSYM(const void *PyGILState_GetThisThreadState(void))
{
    if (own_state == daemon_state && exit_during_next_read) {
        exit_during_next_read = false;
        assert_int_equal(pthread_create(&exiting, NULL, exit_interpreter, NULL), 0);
        (void)usleep(50000);
    }
    return (const void *)own_state;
}

FOR_DLSYM(int Py_AddPendingCall(int (*function)(void *), void *argument))
{
    (void)argument;
    pending = function;
    return 0;
}

FOR_DLSYM(const void *PyImport_ImportModule(const char *name))
{
    return name;
}

FOR_DLSYM(void *PyCFunction_NewEx(void *definition, void *self, void *module))
{
    return self == module ? definition : NULL;
}

FOR_DLSYM(const void *PyObject_CallMethod(const char *module, const char *name, const char *format,
                                          ...))
{
    va_list arguments;
    va_start(arguments, format);
    *(void **)&at_exit = va_arg(arguments, void **)[1];
    va_end(arguments);
    assert_string_equal(module, "atexit");
    assert_string_equal(name, "register");
    return name;
}

FOR_DLSYM(void *PyBool_FromLong(long value))
{
    return (void *)value;
}

FOR_DLSYM(void Py_DecRef(void *object))
{
    (void)object;
}

/* The state is unmapped, so one read of it would end the test. */
static void a_state_is_neither_freed_during_a_read_nor_read_afterwards(void **state)
{
    (void)state;
    mr_python_frame frames[4];
    void *frames_of_exiting;
    own_state = daemon_state = (const void **)mmap(NULL, sizeof main_state, PROT_READ | PROT_WRITE,
                                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    daemon_state[7] = (const void *)loop;
    assert_int_equal(mr_python_frames(mr_python_stack(), frames, MR_COUNT(frames)), 1);
    exit_during_next_read = true;
    assert_int_equal(mr_python_frames(mr_python_stack(), frames, MR_COUNT(frames)), 1);
    assert_int_equal(pthread_join(exiting, &frames_of_exiting), 0);
    assert_int_equal((size_t)frames_of_exiting, 1);
    assert_int_equal(mr_python_frames(mr_python_stack(), frames, MR_COUNT(frames)), 0);
}

static int destroyed;

static void destroy(void *object)
{
    destroyed += object == code;
}

static void a_stacks_key_changes_with_any_frame_and_once_code_is_destroyed(void **state)
{
    (void)state;
    const void *outer[8] = {[4] = code, [7] = code + 23};
    const void *inner[8] = {[4] = code, [6] = (const void *)outer, [7] = code + 23};
    const char *stack = (const char *)inner;
    uint64_t both = mr_python_stack_key(stack, 2);
    uint64_t first = mr_python_stack_key(stack, 1);
    outer[7] = code + 24;
    assert_int_not_equal(mr_python_stack_key(stack, 2), both);
    assert_int_equal(mr_python_stack_key(stack, 1), first);
    outer[7] = code + 23;
    assert_int_equal(mr_python_stack_key(stack, 2), both);

    PyCode_Type[DESTRUCTOR]((void *)code);
    assert_int_equal(destroyed, 1);
    assert_int_not_equal(mr_python_stack_key(stack, 2), both);

    /* As when a profiler puts back the destructor that it found. */
    PyCode_Type[DESTRUCTOR] = destroy;
    both = mr_python_stack_key(stack, 2);
    assert_int_not_equal(mr_python_stack_key(stack, 2), both);
}

static int find_python(void **state)
{
    (void)state;
    PyCode_Type[DESTRUCTOR] = destroy;
    return !mr_python_find();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_state_is_neither_freed_during_a_read_nor_read_afterwards),
        cmocka_unit_test(a_stacks_key_changes_with_any_frame_and_once_code_is_destroyed),
    };
    return cmocka_run_group_tests(tests, find_python, NULL);
}
