/* A vendor's library, and the table of its own functions. */
#ifndef PRELOAD_CORE_LIBRARY_H
#define PRELOAD_CORE_LIBRARY_H

#include "preload/core/report.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef void pre_function(void);
typedef void *pre_dlsym_fn(void *handle, const char *name);

typedef struct pre_symbol {
    const char *name;
    size_t offset;      /* in the table */
    pre_function *hook; /* NULL if the preload only calls it */
} pre_symbol;

typedef struct pre_library {
    const pre_symbol *symbols; /* one for each field of the table, and then one with no name */
    size_t table_size;
    void *(*open)(bool load); /* a handle or NULL */
    const void *_Atomic table;
} pre_library;

/* The dlsym that the process would have without the preload. Safe before any constructor. */
pre_dlsym_fn *pre_next_dlsym(void);

/* The definition that a hook has displaced, or NULL. */
void *pre_next_definition(const char *symbol);

/* Takes the place of a function that the library lacks, and gives the error "not found". */
pre_result pre_lacking(void);

/* Makes the table, which has no NULL field. NULL if the library is not there. */
const void *pre_library_bind(pre_library *library, bool load);

/* The function at that offset in the table, or NULL if it is lacking or the library is not loaded.
 */
pre_function *pre_library_function(pre_library *library, size_t offset);

/* The parameters and arguments of calls that are only passed on. Both supported calling conventions
 * give each pointer or integer a register or a word of the stack, whatever its width. */
#define PRE_WORD(word) uintptr_t word
#define PRE_PASS(word) word
#define PRE_WORDS_2(X) X(a), X(b)
#define PRE_WORDS_3(X) PRE_WORDS_2(X), X(c)
#define PRE_WORDS_4(X) PRE_WORDS_3(X), X(d)
#define PRE_WORDS_5(X) PRE_WORDS_4(X), X(e)
#define PRE_WORDS_10(X) PRE_WORDS_5(X), X(f), X(g), X(h), X(i), X(j)
#define PRE_WORDS_11(X) PRE_WORDS_10(X), X(k)

#endif
