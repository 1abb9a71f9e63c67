/* The line that says at exit what was taken over, and MOORAGE_STRICT. */
#ifndef PRELOAD_CORE_REPORT_H
#define PRELOAD_CORE_REPORT_H

#include <stdint.h>

/* A driver's result. Every vendor numbers these two alike. */
typedef unsigned pre_result;
#define PRE_SUCCESS 0U
#define PRE_OUT_OF_MEMORY 2U

typedef enum pre_service {
    PRE_PLAIN, /* device memory that is not stream-ordered */
    PRE_ORDERED,
    PRE_PINNED,
    PRE_COPY,
    PRE_IMPORT,
    PRE_SERVICES
} pre_service;

/* Gives a number that no other call gets. */
uint64_t pre_count(pre_service service);

/* Takes the driver's result for an allocation that was left to it, and returns that. A success is a
 * fallback, which ends a strict process. `reason` lasts as long as the process. */
pre_result pre_fell_back(pre_result result, const char *reason);

/* The reason for a block that the heap had no room for. */
extern const char pre_no_room[];

/* For an allocation that fails for good after Moorage's own has. The first time, it passes on
 * Moorage's message, which says what would help. */
void pre_out_of_memory(void);

/* One line on standard error, unless that has become another file since the process began. */
void pre_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
