// This test program again, as a process of its own. Its first argument names what it is to do.
#ifndef TESTS_GPU_SUPPORT_PROCESS_H
#define TESTS_GPU_SUPPORT_PROCESS_H

#include "support/check.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// 0 if it exited with that status.
inline int wait_status(pid_t child)
{
    int status = -1;
    CHECK_THAT(waitpid(child, &status, 0), ==, child);
    return status;
}

// Its stdin and stderr are `socket`, which is closed here.
inline pid_t spawn_self(const char *role, int socket)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, socket, STDERR_FILENO);
    const char *arguments[] = {"/proc/self/exe", role, nullptr};
    pid_t child = 0;
    int error = posix_spawn(&child, arguments[0], &actions, nullptr,
                            const_cast<char *const *>(arguments), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(socket);
    CHECK_THAT(error, ==, 0);
    return child;
}

// Gives it `input` on its stdin, and then what `send` adds to that socket. Expects status 0 and
// nothing on its stderr.
inline void run_self(const char *role, const std::string &input,
                     const std::function<void(int)> &send = nullptr)
{
    int ends[2];
    CHECK_THAT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), ==, 0);
    CHECK_THAT(write(ends[0], input.data(), input.size()), ==, static_cast<ssize_t>(input.size()));
    if (send)
        send(ends[0]);
    pid_t child = spawn_self(role, ends[1]);
    std::string errors;
    for (char letter; read(ends[0], &letter, 1) == 1;)
        errors += letter;
    close(ends[0]);
    int status = wait_status(child);
    CHECK_THAT(errors, ==, "");
    CHECK_THAT(status, ==, 0);
}

// The other side of that: gives the exit status.
inline int play(void (*role)())
{
    try {
        role();
    } catch (const std::exception &failure) {
        (void)std::fputs(failure.what(), stderr);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

#endif
