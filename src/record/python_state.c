#include "record/python_state.h"

#include "base/lock.h"

#include <dlfcn.h>
#include <string.h>

/* PyMethodDef, which is part of the stable ABI. */
typedef struct method {
    const char *name;
    void *(*function)(void *self, void *nothing);
    int flags;
    const char *help;
} method;

#define TAKES_NOTHING 4

static struct {
    int (*is_initialized)(void);
    const char *(*this_thread)(void);
    int (*add_pending_call)(int (*function)(void *), void *argument);
    void *(*import)(const char *name);
    void *(*new_function)(method *definition, void *self, void *module);
    void *(*call_method)(void *object, const char *name, const char *format, ...);
    void *(*new_bool)(long value);
    void (*release)(void *object);
    void (*clear_error)(void);
} python;

/* Guarded by its lock, which is innermost. */
static struct {
    mr_spin lock;
    bool exiting;
    pthread_t survivor; /* the thread that exits, whose state stays */
} states;

static void *at_exit(void *self, void *nothing)
{
    (void)self;
    (void)nothing;
    mr_spin_lock(&states.lock);
    states.exiting = true;
    states.survivor = pthread_self();
    mr_spin_unlock(&states.lock);
    return python.new_bool(0);
}

/* The main thread calls this with the GIL, at the latest just before the atexit handlers. */
static int register_handler(void *unused)
{
    static method handler = {"moorage_at_exit", at_exit, TAKES_NOTHING, NULL};
    void *module = python.import("atexit");
    void *function = module != NULL ? python.new_function(&handler, NULL, NULL) : NULL;
    void *result = function != NULL ? python.call_method(module, "register", "O", function) : NULL;
    if (result == NULL) {
        python.clear_error();
        result = at_exit(unused, NULL);
    }
    python.release(result);
    python.release(function);
    python.release(module);
    return 0;
}

bool mr_python_symbol(const char *name, void *pointer)
{
    void *found = dlsym(RTLD_DEFAULT, name);
    memcpy(pointer, (void *)&found, sizeof found);
    return found != NULL;
}

bool mr_python_state_find(void)
{
    return mr_python_symbol("Py_IsInitialized", (void *)&python.is_initialized) &&
           mr_python_symbol("PyGILState_GetThisThreadState", (void *)&python.this_thread) &&
           mr_python_symbol("Py_AddPendingCall", (void *)&python.add_pending_call) &&
           mr_python_symbol("PyImport_ImportModule", (void *)&python.import) &&
           mr_python_symbol("PyCFunction_NewEx", (void *)&python.new_function) &&
           mr_python_symbol("PyObject_CallMethod", (void *)&python.call_method) &&
           mr_python_symbol("PyBool_FromLong", (void *)&python.new_bool) &&
           mr_python_symbol("Py_DecRef", (void *)&python.release) &&
           mr_python_symbol("PyErr_Clear", (void *)&python.clear_error);
}

const char *mr_python_state_acquire(void)
{
    static bool requested; /* the handler */
    if (!python.is_initialized())
        return NULL;
    /* With no lock held, since it may let go of the GIL. A second handler does no harm. */
    if (MR_UNLIKELY(!MR_LOAD(requested))) {
        if (python.this_thread() == NULL || python.add_pending_call(register_handler, NULL) != 0)
            return NULL;
        MR_STORE(requested, true);
    }
    mr_spin_lock(&states.lock);
    bool stays = !states.exiting || pthread_equal(states.survivor, pthread_self());
    const char *state = stays ? python.this_thread() : NULL;
    if (state == NULL)
        mr_spin_unlock(&states.lock);
    return state;
}

void mr_python_state_release(void)
{
    mr_spin_unlock(&states.lock);
}

void mr_python_state_reset_in_child(void)
{
    states.lock = (mr_spin){0};
}
