#include "preload/core/report.h"

#include "preload/core/callers.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

#define LINE_SIZE 1024

static atomic_ulong served[PRE_SERVICES];
static atomic_ulong fallbacks;
static const char *_Atomic last_reason;

/* Not through stderr, whose lock or buffer the program may hold. */
void pre_say(const char *format, ...)
{
    char text[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)dprintf(STDERR_FILENO, "moorage: %s\n", text);
}

uint64_t pre_count(pre_service service)
{
    return atomic_fetch_add_explicit(&served[service], 1, memory_order_relaxed) * PRE_SERVICES +
           service;
}

pre_result pre_fell_back(pre_result result, const char *reason)
{
    if (result != PRE_SUCCESS || *reason == '\0')
        return result;
    const char *strict = getenv("MOORAGE_STRICT");
    if (strict != NULL && strcmp(strict, "1") == 0) {
        pre_say("error: an allocation went to the driver under --strict: %s", reason);
        _exit(EX_UNAVAILABLE);
    }
    last_reason = reason;
    fallbacks++;
    return result;
}

static void forget_in_child(void)
{
    for (size_t i = 0; i < PRE_SERVICES; i++)
        served[i] = 0;
    fallbacks = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, forget_in_child);
}

static int add_library(void *user, const moor_client_use *use)
{
    char *list = user;
    char entry[MOOR_NAME_SIZE + 2];
    const char *name = pre_caller_name(use->name);
    if (name == NULL)
        return 0;
    /* A client's kinds and devices are visited one after another. */
    size_t length = (size_t)snprintf(entry, sizeof entry, " %s", name);
    size_t used = strlen(list);
    if (used < length || strcmp(list + used - length, entry) != 0)
        (void)snprintf(list + used, LINE_SIZE / 2 - used, "%s%s", used == 0 ? " for" : ",", entry);
    return 0;
}

__attribute__((destructor)) static void summarise(void)
{
    char libraries[LINE_SIZE / 2] = "";
    char rest[LINE_SIZE / 4] = "";
    moor_context *context;
    unsigned long allocations = served[PRE_PLAIN] + served[PRE_ORDERED] + served[PRE_PINNED];
    if (allocations + served[PRE_COPY] + served[PRE_IMPORT] + fallbacks == 0)
        return;
    if (allocations != 0 && moor_context_default(&context) == MOOR_OK)
        (void)moor_client_walk(context, add_library, libraries);
    if (fallbacks != 0)
        (void)snprintf(rest, sizeof rest, "; %lu went to the driver (%s)", fallbacks, last_reason);
    pre_say("served %lu device, %lu stream-ordered and %lu pinned allocations%s; %lu copies, "
            "%lu IPC imports%s",
            served[PRE_PLAIN], served[PRE_ORDERED], served[PRE_PINNED], libraries, served[PRE_COPY],
            served[PRE_IMPORT], rest);
}
