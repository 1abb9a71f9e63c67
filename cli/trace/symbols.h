/* Names for addresses in the files of programs and libraries. Functions come from the symbol
 * table. Lines come from binutils' addr2line, if that is installed and the file has them. */
#ifndef CLI_TRACE_SYMBOLS_H
#define CLI_TRACE_SYMBOLS_H

#include <stddef.h>
#include <stdint.h>

typedef struct trace_symbol {
    const char *path;
    uint64_t fingerprint; /* of the object that was loaded; any other file is not read */
    uint64_t address;
    /* "function (file:line) in object" with a newline after it, once for each inlined call, the
     * innermost first. Or "function in object" likewise, or NULL. Release it with free. */
    char *text;
} trace_symbol;

/* Sorts the pointers, and sets each `text` that it can. */
void trace_find_symbols(trace_symbol **symbols, size_t count);

#endif
