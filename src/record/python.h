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

/* Innermost first. They are valid until the thread returns to Python. */
size_t mr_python_frames(mr_python_frame *frames, size_t room);

#define MR_PYTHON_TEXT_SIZE 544

/* As "function (file:line)", in UTF-8. */
void mr_python_describe(const mr_python_frame *frame, char text[MR_PYTHON_TEXT_SIZE]);

#endif
