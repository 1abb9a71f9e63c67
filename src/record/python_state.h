/* An interpreter that exits frees the states of its daemon threads while those still run. It calls
 * its atexit handlers before that, and one of them stops those threads from reading their states.
 */
#ifndef MR_RECORD_PYTHON_STATE_H
#define MR_RECORD_PYTHON_STATE_H

#include "base/util.h"

/* Looks for the interpreter's functions. Call it once, first. */
bool mr_python_state_find(void);

/* If the calling thread has a state, returns it, and the interpreter does not free it until
 * mr_python_state_release. The GIL is not needed. */
const char *mr_python_state_acquire(void);
void mr_python_state_release(void);

void mr_python_state_reset_in_child(void);

/* For python.c too: stores the symbol's address in the pointer at `pointer`. */
bool mr_python_symbol(const char *name, void *pointer);

#endif
