/* The line that says at exit what was taken over, and MOORAGE_STRICT. */
#ifndef PRELOAD_REPORT_H
#define PRELOAD_REPORT_H

#include "preload/driver.h"

typedef enum pre_service {
    PRE_PLAIN, /* from cuMemAlloc or cuMemAllocPitch */
    PRE_ORDERED,
    PRE_PINNED,
    PRE_COPY,
    PRE_IMPORT,
    PRE_SERVICES
} pre_service;

/* Gives a number that no other call gets. */
uint64_t pre_count(pre_service service);

/* Takes the driver's result for an allocation that was left to it, and returns that. A success is a
 * fallback, which ends a strict process. `reason` is a literal. */
mr_cu_result pre_fell_back(mr_cu_result result, const char *reason);

void pre_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
