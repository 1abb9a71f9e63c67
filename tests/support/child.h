/* Child processes for tests. A child must not use cmocka's checks, which would carry on with the
 * remaining tests in it. */
#ifndef TESTS_SUPPORT_CHILD_H
#define TESTS_SUPPORT_CHILD_H

#include "support/test.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

/* After this long a child counts as hung. */
#define CHILD_SECONDS 120

#define must(condition) child_must(condition, #condition, __LINE__)
#define must_give(call, expected) must((call) == (expected))
#define must_do(call) must_give(call, MOOR_OK)

static inline void child_must(int holds, const char *text, int line)
{
    if (holds)
        return;
    (void)fprintf(stderr, "line %d: %s: %s\n", line, text, moor_error_message());
    _exit(1);
}

static inline size_t entries_of(const char *path)
{
    size_t count = 0;
    DIR *folder = opendir(path);
    must(folder != NULL);
    while (readdir(folder) != NULL)
        count++;
    must(closedir(folder) == 0);
    return count;
}

static inline pid_t child_fork(void)
{
    static const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    assert_int_equal(fflush(NULL), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child != 0)
        return child;
    for (size_t i = 0; i < sizeof caught_by_cmocka / sizeof(int); i++)
        (void)signal(caught_by_cmocka[i], SIG_DFL);
    (void)alarm(CHILD_SECONDS);
    return 0;
}

/* The child ends with status 0 if `body` returns. */
static inline pid_t child_start(void (*body)(void))
{
    pid_t child = child_fork();
    if (child != 0)
        return child;
    body();
    _exit(0);
}

/* Its wait status: 0 if all went well. */
static inline int child_finish(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

/* Checks the exit status of a child. Gives what it wrote to standard error, until the next call. */
static inline char *child_words(void (*body)(void), int status)
{
    static char text[512];
    memset(text, 0, sizeof text);
    FILE *said = tmpfile();
    int own = dup(STDERR_FILENO);
    assert_true(dup2(fileno(said), STDERR_FILENO) >= 0);
    pid_t child = child_start(body);
    assert_true(dup2(own, STDERR_FILENO) >= 0 && close(own) == 0);
    assert_int_equal(child_finish(child), status << 8);
    assert_true(pread(fileno(said), text, sizeof text - 1, 0) >= 0);
    assert_int_equal(fclose(said), 0);
    return text;
}

static inline void child_says(void (*body)(void), int status, const char *expected)
{
    assert_string_equal(child_words(body, status), expected);
}

/* Runs a whole test in a process of its own, where it may use cmocka's checks. */
static inline bool child_passes(struct CMUnitTest test)
{
    pid_t child = child_fork();
    if (child != 0)
        return child_finish(child) == 0;
    const struct CMUnitTest chosen[] = {test};
    int failed = cmocka_run_group_tests(chosen, NULL, NULL);
    must(fflush(NULL) == 0 && failed == 0);
    _exit(0);
}

#endif
