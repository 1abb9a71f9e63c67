/* Files that last as long as a test needs them. They live in memory and leave nothing behind. */
#ifndef TESTS_CLI_SCRATCH_H
#define TESTS_CLI_SCRATCH_H

#include "support/test.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"
#define MESSY(name) SOURCE_FOLDER "/tests/cli/messy/" name
#define BUNDLED(name) SOURCE_FOLDER "/traces/" name ".csv.gz"

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (strstr(text, part) == NULL)                                                            \
            fail_msg("\"%s\" is not in \"%s\"", part, text);                                       \
    } while (0)

typedef struct scratch {
    int fd;
    char path[32]; /* works in child processes too */
} scratch;

static inline scratch scratch_of(const void *bytes, size_t size)
{
    scratch file = {.fd = memfd_create("scratch", 0)};
    assert_true(file.fd >= 0);
    assert_int_equal(pwrite(file.fd, bytes, size, 0), size);
    (void)snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
    return file;
}

static inline void scratch_close(const scratch *file)
{
    assert_int_equal(close(file->fd), 0);
}

#endif
