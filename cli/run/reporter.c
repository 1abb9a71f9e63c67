#include "run/reporter.h"

#include "base/lock.h"
#include "command.h"
#include "report/save.h"
#include "run/ranks.h"
#include "run/signals.h"
#include "share/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The end of a rank is seen only by looking. */
#define LOOK_MS 100
/* For ranks that outlive the command, as those do which it has just killed. */
#define LINGER_MS 2000
/* Between a process's connection and its message. */
#define MESSAGE_MS 5000

typedef struct reporter {
    run_ranks ranks;
    int listener;
    int signals;
    pid_t command; /* 0 once it has ended */
    int status;
    bool any; /* whether a process has allocated */
} reporter;

static bool may_write(const char *page)
{
    char copy[PATH_MAX];
    struct stat info;
    if (*page == '\0' || strcmp(page, "-") == 0 || strcmp(page, "--") == 0 ||
        strlen(page) >= sizeof copy || (stat(page, &info) == 0 && !S_ISREG(info.st_mode))) {
        cli_complain("--report takes the name of a file");
        return false;
    }
    if (!page_may_replace("--report", page))
        return false;
    if (access(dirname(memcpy(copy, page, strlen(page) + 1)), W_OK) == 0 &&
        (access(page, W_OK) == 0 || errno == ENOENT))
        return true;
    cli_complain("cannot write %s: %s", page, strerror(errno));
    return false;
}

/* Returns -1 after a complaint. */
static int listen_for_ranks(void)
{
    uint64_t name[2];
    char text[40];
    struct sockaddr_un address;
    int listener = mr_wire_random(name) == MOOR_OK ? mr_wire_socket() : -1;
    if (listener < 0 ||
        bind(listener, (struct sockaddr *)&address, mr_wire_address(name, &address)) != 0 ||
        listen(listener, SOMAXCONN) != 0) {
        cli_complain("--report needs a Unix socket: %s", strerror(errno));
        return -1;
    }
    (void)snprintf(text, sizeof text, "%" PRIx64 ":%" PRIx64, name[0], name[1]);
    return cli_set_variable("MOORAGE_REPORT_TO", text) ? listener : -1;
}

static void receive_all(reporter *r)
{
    for (int peer; (peer = accept4(r->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         (void)close(peer)) {
        mr_parcel parcel = {0};
        unsigned lost = 0;
        char byte;
        if (!mr_wire_same_user(peer) || !mr_wire_await(peer, POLLIN, mr_clock_ms() + MESSAGE_MS))
            continue;
        /* One that sends no recording has said why. */
        r->any = true;
        (void)mr_wire_read(peer, &byte, 1, &parcel, MSG_DONTWAIT, &lost);
        for (size_t i = 0; i < parcel.fd_count; i++)
            run_ranks_receive(&r->ranks, parcel.fds[i]);
    }
}

static _Noreturn void end_as(int status)
{
    sigset_t only;
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    /* A core dump of this process would replace the command's. */
    (void)prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    (void)signal(WTERMSIG(status), SIG_DFL);
    (void)sigemptyset(&only);
    (void)sigaddset(&only, WTERMSIG(status));
    (void)sigprocmask(SIG_UNBLOCK, &only, NULL);
    (void)raise(WTERMSIG(status));
    _exit(128 + WTERMSIG(status));
}

/* Once the command has ended, only the terminal's keys cut the pages short, since a launcher
 * terminates all its ranks as soon as one has failed. */
static void pass_on_signals(reporter *r)
{
    struct signalfd_siginfo got;
    while (read(r->signals, &got, sizeof got) == sizeof got) {
        int number = (int)got.ssi_signo;
        bool typed = got.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
        if (r->command == 0 && typed)
            end_as(r->status);
        /* A failed write raises a signal in this process's own name. */
        if (r->command == 0 || number == SIGCHLD || (pid_t)got.ssi_pid == getpid())
            continue;
        /* A command such as timeout leaves the process group. */
        bool has_it =
            (run_signals_reached_job(number) || typed) && getpgid(r->command) == getpgrp();
        if (!has_it && (pid_t)got.ssi_pid != r->command)
            (void)kill(r->command, number);
    }
}

static _Noreturn void watch(reporter *r)
{
    uint64_t last_call = UINT64_MAX;
    while (r->command != 0 || r->ranks.open.count != 0) {
        struct pollfd sources[] = {{r->listener, POLLIN, 0}, {r->signals, POLLIN, 0}};
        (void)poll(sources, MR_COUNT(sources), r->ranks.open.count != 0 ? LOOK_MS : -1);
        pass_on_signals(r);
        if (r->command != 0 && waitpid(r->command, &r->status, WNOHANG) == r->command) {
            r->command = 0;
            r->ranks.command_status = &r->status;
            run_signals_stop();
            last_call = mr_clock_ms() + LINGER_MS;
        }
        receive_all(r);
        run_ranks_attend(&r->ranks, mr_clock_ms() >= last_call);
    }
    if (!r->any)
        cli_complain("there is no report, since no process allocated through Moorage");
    end_as(r->status);
}

/* The other end of a pipe should see when the command closes it. A descriptor that closes on exec
 * is one of this process's own, in the place of a stream that was closed from the start. */
static void leave_input_and_output(void)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) == 0 && lseek(fd, 0, SEEK_CUR) < 0)
            (void)dup2(nothing, fd);
    }
}

bool cli_start_reporter(const char *page, const char *command)
{
    /* These act on this process as they do on the rest of its group. */
    static const int job_control[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    reporter r = {.ranks = {.pages = {.name = page}}};
    sigset_t taken;
    sigset_t former;
    if (!may_write(page) || (r.listener = listen_for_ranks()) < 0)
        return false;
    (void)sigfillset(&taken);
    for (size_t i = 0; i < MR_COUNT(job_control); i++)
        (void)sigdelset(&taken, job_control[i]);
    (void)sigprocmask(SIG_BLOCK, &taken, &former);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    r.signals = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
    r.command = r.signals >= 0 ? fork() : -1;
    if (r.command < 0) {
        cli_complain("cannot start the command: %s", strerror(errno));
        return false;
    }
    if (r.command != 0) {
        struct rlimit files;
        r.ranks.command = r.command;
        /* It holds up to two for each rank. */
        if (getrlimit(RLIMIT_NOFILE, &files) == 0)
            (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
        leave_input_and_output();
        run_signals_start(&taken, command);
        watch(&r);
    }
    /* Whoever kills the process that they started means the command. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        (void)raise(SIGKILL);
    (void)signal(SIGCHLD, on_child);
    (void)sigprocmask(SIG_SETMASK, &former, NULL);
    return true;
}
