#include "preload/core/report.h"

#include "preload/core/callers.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

#define LINE_SIZE 1024

static atomic_ulong served[PRE_SERVICES];
static atomic_ulong fallbacks;
static const char *_Atomic last_reason;

/* Standard error, as the process began with it. */
static struct stat first_error;

/* A program that has closed it may have a file of data under that number. */
static bool error_is_still_open(void)
{
    struct stat now;
    return fstat(STDERR_FILENO, &now) == 0 && now.st_dev == first_error.st_dev &&
           now.st_ino == first_error.st_ino;
}

/* Not through stderr, whose lock or buffer the program may hold. A reader that has gone must not
 * end the program with SIGPIPE. */
void pre_say(const char *format, ...)
{
    char text[LINE_SIZE];
    sigset_t broken;
    sigset_t former;
    va_list arguments;
    if (!error_is_still_open())
        return;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)sigemptyset(&broken);
    (void)sigaddset(&broken, SIGPIPE);
    (void)pthread_sigmask(SIG_BLOCK, &broken, &former);
    if (dprintf(STDERR_FILENO, "moorage: %s\n", text) < 0 && errno == EPIPE)
        (void)sigtimedwait(&broken, NULL, &(struct timespec){0});
    (void)pthread_sigmask(SIG_SETMASK, &former, NULL);
}

uint64_t pre_count(pre_service service)
{
    return atomic_fetch_add_explicit(&served[service], 1, memory_order_relaxed) * PRE_SERVICES +
           service;
}

const char pre_no_room[] = "Moorage could not get the memory";

void pre_out_of_memory(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        pre_say("%s", moor_error_message());
}

pre_result pre_fell_back(pre_result result, const char *reason)
{
    if (result == PRE_OUT_OF_MEMORY && reason == pre_no_room)
        pre_out_of_memory();
    if (result != PRE_SUCCESS || *reason == '\0')
        return result;
    const char *strict = getenv("MOORAGE_STRICT");
    if (strict != NULL && strcmp(strict, "1") == 0) {
        (void)fprintf(stderr,
                      "moorage: error: an allocation went to the driver under --strict: %s\n",
                      reason);
        (void)fflush(NULL);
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
    (void)fstat(STDERR_FILENO, &first_error);
}

__attribute__((constructor)) static void begin(void)
{
    (void)fstat(STDERR_FILENO, &first_error);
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
