/* `moorage top` against processes on the model, and what being watched may not do to them. */
#include "cli/scratch.h"
#include "support/child.h"

#include "heap/heap.h"
#include "top/board.h"

#include <moorage/client.h>
#include <moorage/sleep.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define NOBODY 65534
#define DEVICE(n) "{\"backend\": \"sim\", \"device\": " #n ", \"kind\": \"device\", "

/* In the watched process. */
static moor_context *context;
static moor_pool *pool;

static int ready[2];
static char out[1 << 18];

static void *take(moor_pool *from, size_t size)
{
    void *block;
    must_do(moor_alloc(from, size, NULL, &block));
    return block;
}

static void open_and_take(void)
{
    must_do(moor_open(NULL, &context));
    must_do(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    take(pool, MR_MIB);
}

static moor_pool *tagged(moor_pool *parent, const char *tag)
{
    moor_pool *made;
    must_do(moor_private_pool_create(parent, &made));
    must_do(moor_pool_tag(made, tag));
    return made;
}

/* The number of the board's descriptor in that thread, or -1 if there is no such thread. */
static int find_responder(pid_t process, char *thread, size_t room)
{
    char path[512];
    char name[32];
    int found = -1;
    (void)snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *folder = opendir(path);
    must(folder != NULL);
    for (struct dirent *entry; found < 0 && (entry = readdir(folder)) != NULL;) {
        (void)snprintf(thread, room, "/proc/%d/task/%.20s", process, entry->d_name);
        (void)snprintf(path, sizeof path, "%s/comm", thread);
        FILE *file = entry->d_name[0] != '.' ? fopen(path, "re") : NULL;
        if (file != NULL && fgets(name, sizeof name, file) != NULL &&
            strncmp(name, MR_BOARD_THREAD, strlen(MR_BOARD_THREAD)) == 0)
            found = (int)strtol(name + strlen(MR_BOARD_THREAD), NULL, 10);
        must(file == NULL || fclose(file) == 0);
    }
    must(closedir(folder) == 0);
    return found;
}

static bool has_responder(void)
{
    char thread[64];
    return find_responder(getpid(), thread, sizeof thread) >= 0;
}

static void say_ready(void)
{
    must(write(ready[1], "", 1) == 1);
}

static void await_ready(void)
{
    char byte;
    assert_int_equal(read(ready[0], &byte, 1), 1);
}

/* Returns once the child has called say_ready, or has come to the end of `body`. */
static pid_t start(void (*body)(void))
{
    assert_int_equal(pipe(ready), 0);
    pid_t child = child_fork();
    if (child == 0) {
        body();
        say_ready();
        for (;;)
            (void)pause();
    }
    assert_int_equal(close(ready[1]), 0);
    await_ready();
    return child;
}

static void finish(pid_t child)
{
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(child_finish(child), SIGKILL);
    assert_int_equal(close(ready[0]), 0);
}

/* Returns the exit status, with the output and the complaints in `out`. */
static int top_as(uid_t user, const char *option, pid_t watched)
{
    char id[16];
    scratch file = scratch_of("", 0);
    (void)snprintf(id, sizeof id, "%d", watched);
    pid_t child = child_fork();
    if (child == 0) {
        int program = open(COMMAND_PATH, O_RDONLY);
        must(dup2(file.fd, 1) == 1 && dup2(file.fd, 2) == 2 && setuid(user) == 0);
        (void)fexecve(program, (char *[]){"moorage", "top", (char *)option, id, NULL}, environ);
        _exit(127);
    }
    int status = child_finish(child);
    ssize_t size = pread(file.fd, out, sizeof out - 1, 0);
    assert_true(size >= 0 && WIFEXITED(status));
    out[size] = '\0';
    scratch_close(&file);
    assert_null(strstr(out, "Sanitizer"));
    return WEXITSTATUS(status);
}

static int top(const char *option, pid_t watched)
{
    return top_as(geteuid(), option, watched);
}

static void expect_shown(pid_t child)
{
    assert_int_equal(top("--json", child), 0);
    assert_contains(out, DEVICE(0) "\"live_bytes\": 1048576,");
}

static void expect_unseen(pid_t child)
{
    assert_int_equal(top("--json", child), 1);
    assert_contains(out, "{\"processes\": []}\n");
    assert_contains(out, "is no process of yours");
}

static void hold_some_of_everything(void)
{
    moor_pool *other;
    moor_client *client;
    moor_sparse *sparse;
    must_do(moor_open(NULL, &context));
    must_do(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    must_do(moor_pool_tag(pool, "parent"));
    take(pool, 8 * MR_MIB);
    take(tagged(pool, "weights"), 16 * MR_MIB);
    take(tagged(pool, "weights"), 16 * MR_MIB);
    must_do(moor_sparse_create(tagged(pool, "cache"), MR_GIB, 0, &sparse));
    must_do(moor_sparse_commit(sparse, 0, 6 * MR_MIB));
    must_do(moor_sleep(context, "weights", MOOR_SLEEP_DROP));
    must_do(moor_free(context, take(pool, 4 * MR_MIB), NULL));
    must_do(moor_client_get(context, "solver", &client));
    must_do(moor_client_count(client, MOOR_DEVICE, 0, 1000));
    must_do(moor_client_get(context, "preload:libnccl.so.2", &client));
    must_do(moor_client_count(client, MOOR_DEVICE, 0, 2000));

    moor_pool_options limited = {sizeof limited, .device = 1, .limit = 8 * MR_MIB};
    must_do(moor_pool_create(context, &limited, &other));
    must_do(moor_pool_set_spill(other, MR_GIB));
    must(freopen("/dev/null", "w", stderr) != NULL); /* the notice of the first spill */
    take(other, 8 * MR_MIB);
    take(tagged(other, "late"), 32 * MR_MIB);
    must_do(moor_free(context, take(other, 64 * MR_MIB), NULL));

    moor_pool_options pinned = {sizeof pinned, MOOR_PINNED, .size = 4 * MR_MIB};
    must_do(moor_pool_create(context, &pinned, &other));
    take(other, MR_MIB);
}

static void the_table_has_each_device_client_and_tag(void **state)
{
    (void)state;
    pid_t child = start(hold_some_of_everything);
    assert_int_equal(top("--once", child), 0);
    assert_string_equal(
        strchr(strchr(out, '\n') + 1, '\n') + 1,
        "  sim:0 device             46.00 MiB   4.00 MiB          -  32.00 MiB          -\n"
        "    in libnccl.so.2         1.95 KiB\n"
        "    client solver             1000 B\n"
        "    tag cache               6.00 MiB          -          -          -          -\n"
        "    tag parent              8.00 MiB   4.00 MiB          -          -          -\n"
        "    tag weights            32.00 MiB          -          -  32.00 MiB          -\n"
        "  sim:0 pinned              1.00 MiB   3.00 MiB   4.00 MiB          -          -\n"
        "  sim:1 device             40.00 MiB          -          -          -  32.00 MiB\n"
        "    spill pages in RAM             -  64.00 MiB\n"
        "    tag late               32.00 MiB          -          -          -  32.00 MiB\n");
    assert_int_equal(top("--json", child), 0);
    assert_contains(out, "\"spilled_bytes\": 33554432, \"spill_cache_bytes\": 67108864}");
    finish(child);
    expect_unseen(child);
}

static void count_one_more(void *client)
{
    must_do(moor_client_count(client, MOOR_DEVICE, 0, 1));
}

static void keep_counts_lazily(void)
{
    moor_client *client;
    open_and_take();
    for (int allows = 0; allows < 2; allows++) {
        must_do(moor_client_get(context, allows ? "willing" : "unwilling", &client));
        must_do(moor_client_count(client, MOOR_DEVICE, 0, 10));
        must_do(moor_client_on_walk(client, count_one_more, client));
    }
    must_do(moor_client_allow_background(client));
}

static void only_a_client_that_allows_it_is_called(void **state)
{
    (void)state;
    assert_status(moor_client_allow_background(NULL), MOOR_ERR_INVALID);
    pid_t child = start(keep_counts_lazily);
    expect_shown(child);
    expect_shown(child);
    assert_contains(out, "\"unwilling\", \"live_bytes\": 10}");
    assert_contains(out, "\"willing\", \"live_bytes\": 12}");
    finish(child);
}

static void open_without_need_of_a_thread(void)
{
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &context));
    must_do(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    take(pool, MR_MIB);
    must_do(moor_open(NULL, &context));
    must_do(moor_pool_default(context, MOOR_HOST, MOOR_NO_DEVICE, &pool));
    take(pool, MR_MIB);
    must(setenv("MOORAGE_TOP", "0", 1) == 0);
    open_and_take();
    must(!has_responder());
}

static void a_process_without_a_device_or_that_declines_is_unchanged(void **state)
{
    (void)state;
    pid_t child = start(open_without_need_of_a_thread);
    expect_unseen(child);
    finish(child);
}

static void open_and_close_often(void)
{
    size_t descriptors = entries_of("/proc/self/fd");
    for (int i = 0; i < 20; i++) {
        open_and_take();
        must(has_responder());
        must_do(moor_close(context));
    }
    /* A thread that has been joined may be listed for a moment more. */
    while (has_responder())
        (void)usleep(1000);
    must(entries_of("/proc/self/fd") == descriptors);
}

/* As a kernel before 5.9 does, or a container's filter. */
static void refuse_close_range(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 436, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){MR_COUNT(code), code}) ==
         0);
}

static void close_descriptors(void)
{
    for (int fd = 3; fd < 256; fd++) {
        if (fd != ready[1])
            (void)close(fd);
    }
}

static void lose_the_descriptor_on_an_old_kernel(void)
{
    char thread[64];
    refuse_close_range();
    open_and_close_often();
    open_and_take();
    int board = find_responder(getpid(), thread, sizeof thread);
    close_descriptors();
    must(dup2(ready[1], board) == board);
    must_do(moor_close(context));
    must(fcntl(board, F_GETFD) >= 0);
    open_and_take();
}

static void the_thread_and_its_descriptor_go_with_the_last_context(void **state)
{
    (void)state;
    assert_int_equal(child_finish(child_start(open_and_close_often)), 0);
    pid_t child = start(lose_the_descriptor_on_an_old_kernel);
    expect_shown(child);
    finish(child);
}

static void close_all_descriptors(void)
{
    int ends[2];
    char byte;
    must(pipe(ends) == 0);
    size_t descriptors = entries_of("/proc/self/fd");
    open_and_take();
    must(entries_of("/proc/self/fd") == descriptors);
    /* The thread has kept no copy. */
    must(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);
    close_descriptors();
}

static void a_program_that_closes_all_descriptors_still_shows(void **state)
{
    (void)state;
    skip_unless(close_range(~0U, ~0U, 0) == 0);
    pid_t child = start(close_all_descriptors);
    expect_shown(child);
    finish(child);
}

static void hold_the_heap_lock(void)
{
    open_and_take();
    tagged(pool, "seen");
    mr_mutex_lock(&pool->heap->lock);
}

static void a_process_in_the_driver_answers_and_a_stopped_one_is_named(void **state)
{
    (void)state;
    int status;
    pid_t child = start(hold_the_heap_lock);
    expect_shown(child);
    assert_contains(out, "\"seen\"");
    assert_int_equal(kill(child, SIGSTOP), 0);
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_int_equal(top("--json", child), 0);
    assert_contains(out, "\"answered\": false, \"omitted\": 0, \"memory\": []");
    assert_int_equal(kill(child, SIGCONT), 0);
    expect_shown(child);
    finish(child);
}

static void announce(void *answering)
{
    MR_STORE(*(bool *)answering, true);
}

/* As a signal's handler might, which has interrupted an allocation. */
static void fork_and_exit_during_an_answer(void)
{
    static bool answering;
    moor_client *client;
    int status = -1;
    open_and_take();
    must_do(moor_client_get(context, "any", &client));
    must_do(moor_client_on_walk(client, announce, &answering));
    must_do(moor_client_allow_background(client));
    mr_spin_lock(&pool->heap->tag_lock);
    say_ready();
    while (!MR_LOAD(answering))
        (void)usleep(1000);
    pid_t child = fork();
    if (child == 0) {
        must(!has_responder() && moor_close(context) == MOOR_OK);
        /* TSan allows no thread in the child of a process that has several. */
        if (!SANITIZED) {
            open_and_take();
            must(has_responder() && moor_close(context) == MOOR_OK);
        }
        _exit(0);
    }
    must(waitpid(child, &status, 0) == child && status == 0);
    exit(0);
}

static void an_answer_that_is_stuck_holds_up_neither_fork_nor_exit(void **state)
{
    (void)state;
    pid_t child = start(fork_and_exit_during_an_answer);
    assert_int_equal(top("--json", child), 0);
    assert_contains(out, "\"answered\": false");
    assert_int_equal(child_finish(child), 0);
    assert_int_equal(close(ready[0]), 0);
}

static void end_the_main_thread(void)
{
    open_and_take();
    pthread_exit(NULL);
}

static void wait_for_a_blocked_signal(void)
{
    sigset_t set;
    int got = 0;
    open_and_take();
    must(sigemptyset(&set) == 0 && sigaddset(&set, SIGTERM) == 0);
    must(pthread_sigmask(SIG_BLOCK, &set, NULL) == 0 && kill(getpid(), SIGTERM) == 0);
    must(sigwait(&set, &got) == 0 && got == SIGTERM);
}

static void run_with_no_room_for_files(void)
{
    must(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    open_and_take();
    must_do(moor_close(context));
}

static void the_thread_takes_no_signal_and_keeps_no_process_alive(void **state)
{
    (void)state;
    assert_int_equal(child_finish(child_start(wait_for_a_blocked_signal)), 0);
    assert_int_equal(child_finish(child_start(run_with_no_room_for_files)), 0);
    if (!SANITIZED)
        assert_int_equal(child_finish(child_start(end_the_main_thread)), 0);
}

static void change_everything_all_the_time(void)
{
    open_and_take();
    say_ready();
    for (;;) {
        moor_context *passing;
        moor_pool *own;
        must_do(moor_open(NULL, &passing));
        for (int i = 0; i < 20; i++) {
            moor_pool_options options = {sizeof options, .device = 1};
            must_do(moor_pool_create(passing, &options, &own));
            moor_pool *part = tagged(own, i % 2 ? "odd" : "even");
            must_do(moor_free(passing, take(part, MR_MIB), NULL));
            must_do(moor_private_pool_release(part));
            (void)moor_pool_destroy(own, 0);
        }
        must_do(moor_close(passing));
    }
}

static void pools_and_contexts_come_and_go_while_it_looks(void **state)
{
    (void)state;
    pid_t child = start(change_everything_all_the_time);
    for (int i = 0; i < 40; i++) {
        assert_int_equal(top("--json", child), 0);
        assert_true(strstr(out, DEVICE(0) "\"live_bytes\": 1048576,") != NULL ||
                    strstr(out, "\"answered\": false") != NULL);
    }
    finish(child);
}

static void have_too_many_tags(void)
{
    char tag[16];
    open_and_take();
    for (int i = 0; i < MR_TOP_ROWS + 9; i++) {
        (void)snprintf(tag, sizeof tag, "%d", i);
        tagged(pool, tag);
    }
}

static void what_does_not_fit_is_counted(void **state)
{
    (void)state;
    pid_t child = start(have_too_many_tags);
    expect_shown(child);
    assert_contains(out, "\"omitted\": 10,");
    finish(child);
}

static void have_a_pool_for_each_of_many_graphs(void)
{
    open_and_take();
    must_do(moor_pool_tag(pool, "parent"));
    for (int i = 0; i < 4096; i++)
        take(tagged(pool, "graphs"), 512);
}

static void thousands_of_private_pools_are_added_up(void **state)
{
    (void)state;
    pid_t child = start(have_a_pool_for_each_of_many_graphs);
    assert_int_equal(top("--json", child), 0);
    assert_contains(out, "\"graphs\", \"live_bytes\": 2097152,");
    assert_contains(out, "\"parent\", \"live_bytes\": 1048576,");
    finish(child);
}

static void run_as_nobody(void)
{
    /* A change of user clears this, until an exec. */
    must(setgid(NOBODY) == 0 && setuid(NOBODY) == 0 && prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0);
    open_and_take();
}

static void another_user_sees_nothing(void **state)
{
    (void)state;
    char thread[64];
    char path[96];
    skip_unless(geteuid() == 0);
    pid_t child = start(open_and_take);
    assert_int_equal(top_as(NOBODY, "--json", child), 1);
    assert_contains(out, "{\"processes\": []}\n");
    int board = find_responder(child, thread, sizeof thread);
    (void)snprintf(path, sizeof path, "%s/fd/%d", thread, board);
    assert_int_equal(access(path, R_OK), 0);
    pid_t other = child_fork();
    if (other == 0)
        _exit(setuid(NOBODY) != 0 || open(path, O_RDONLY) >= 0 || errno != EACCES);
    assert_int_equal(child_finish(other), 0);
    finish(child);

    child = start(run_as_nobody);
    expect_unseen(child);
    assert_int_equal(setgid(NOBODY), 0);
    assert_int_equal(top_as(NOBODY, "--json", child), 0);
    assert_contains(out, "\"live_bytes\": 1048576,");
    finish(child);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_has_each_device_client_and_tag),
        cmocka_unit_test(only_a_client_that_allows_it_is_called),
        cmocka_unit_test(a_process_without_a_device_or_that_declines_is_unchanged),
        cmocka_unit_test(the_thread_and_its_descriptor_go_with_the_last_context),
        cmocka_unit_test(a_program_that_closes_all_descriptors_still_shows),
        cmocka_unit_test(a_process_in_the_driver_answers_and_a_stopped_one_is_named),
        cmocka_unit_test(an_answer_that_is_stuck_holds_up_neither_fork_nor_exit),
        cmocka_unit_test(the_thread_takes_no_signal_and_keeps_no_process_alive),
        cmocka_unit_test(pools_and_contexts_come_and_go_while_it_looks),
        cmocka_unit_test(what_does_not_fit_is_counted),
        cmocka_unit_test(thousands_of_private_pools_are_added_up),
        cmocka_unit_test(another_user_sees_nothing),
    };
    if (setenv("MOORAGE_BACKEND", "sim", 1) != 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
