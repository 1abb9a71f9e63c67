/* The calling thread's Python frames, if the process has CPython 3.10 to 3.14.
 *
 * They are read without the GIL. An allocator is called under its callers' locks, so waiting for
 * the GIL could deadlock; and no other thread changes this one's frames. That takes the layout of
 * the interpreter's structures, which is fixed within a minor version. */
#ifndef MR_RECORD_PYTHON_H
#define MR_RECORD_PYTHON_H

#include "base/util.h"

typedef struct mr_python_frame {
    const char *code;
    int offset;   /* of the instruction, in bytes */
    uint64_t key; /* equal for two frames that have the same text */
} mr_python_frame;

/* Looks for the interpreter, and returns whether its frames can be read. Call it once, first. */
bool mr_python_find(void);

/* The calling thread's innermost frame, or NULL. It and its callers' frames are valid until
 * the thread returns to Python. Call this with no lock held. */
const char *mr_python_stack(void);

/* Innermost first. */
size_t mr_python_frames(const char *stack, mr_python_frame *frames, size_t room);

/* Stacks with equal keys have the same first `room` frames, though the reverse need not hold. It is
 * several times faster than reading those, since it touches no code object. One call at a time. */
uint64_t mr_python_stack_key(const char *stack, size_t room);

#define MR_PYTHON_TEXT_SIZE 544

/* As "function (file:line)", in UTF-8. */
void mr_python_describe(const mr_python_frame *frame, char text[MR_PYTHON_TEXT_SIZE]);

#endif
