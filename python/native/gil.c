/* Entering Python from a thread that may not be Python's.
 *
 * Once the interpreter is ending, a thread that asks for the GIL is ended on the spot, which aborts
 * the process if C++ frames lie above. So an exit handler turns other threads away from then on,
 * and waits for those that are inside. */
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* A daemon thread may never leave its callback. */
#define TIMEOUT_MS 5000

static atomic_bool closed;
static atomic_int entered;
static _Thread_local int own_entered;
static _Thread_local bool is_closer;

bool gil_enter(PyGILState_STATE *state)
{
    atomic_fetch_add(&entered, 1);
    if ((atomic_load(&closed) && !is_closer) || !Py_IsInitialized()) {
        atomic_fetch_sub(&entered, 1);
        return false;
    }
    own_entered++;
    *state = PyGILState_Ensure();
    return true;
}

void gil_leave(PyGILState_STATE state)
{
    PyGILState_Release(state);
    own_entered--;
    atomic_fetch_sub(&entered, 1);
}

FUNCTION(close_to_other_threads)
{
    is_closer = true;
    atomic_store(&closed, true);
    PyThreadState *saved = PyEval_SaveThread();
    for (int waited = 0; atomic_load(&entered) > own_entered && waited < TIMEOUT_MS; waited++)
        (void)usleep(1000);
    PyEval_RestoreThread(saved);
    Py_RETURN_NONE;
}

static void forget_other_threads(void)
{
    atomic_store(&entered, own_entered);
}

int gil_start(void)
{
    static PyMethodDef closing = ENTRY(close_to_other_threads);
    if (pthread_atfork(NULL, NULL, forget_other_threads) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    PyObject *atexit = PyImport_ImportModule("atexit");
    if (atexit == NULL)
        return -1;
    PyObject *done = PyObject_CallMethod(atexit, "register", "N", PyCFunction_New(&closing, NULL));
    Py_DECREF(atexit);
    Py_XDECREF(done);
    return done != NULL ? 0 : -1;
}
