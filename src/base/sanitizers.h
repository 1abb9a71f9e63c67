/* Tells AddressSanitizer and Valgrind's Memcheck which bytes of host memory may be touched. Both
 * are found at run time, so one build serves them all; without either these do nothing. */
#ifndef MR_BASE_SANITIZERS_H
#define MR_BASE_SANITIZERS_H

#include <stddef.h>
#include <stdint.h>

/* The numbers are Memcheck's. */
typedef enum mr_byte_state {
    MR_BYTES_FORBIDDEN = 0,
    MR_BYTES_UNDEFINED = 1,
    MR_BYTES_DEFINED = 2,
} mr_byte_state;

void mr_sanitizers_tell(uintptr_t address, size_t size, mr_byte_state state);

#endif
