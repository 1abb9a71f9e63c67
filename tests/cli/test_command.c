/* The built command, run as a user's shell would. */
#include "cli/scratch.h"

#include "base/util.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/wait.h>

#define MOORAGE "'" COMMAND_PATH "' "

/* With an instrumented preload, a shell would load the sanitizer's runtime too late. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#define RUN MOORAGE "run --no-preload "
#else
#define RUN MOORAGE "run "
#endif
#define STAND_IN "LD_LIBRARY_PATH='" STAND_IN_FOLDER "' "
#define QUOTED(path) "'" path "' "
#define CLEAN QUOTED(MESSY("clean.csv"))

/* Of the last run. */
static char out[4096];
static char err[4096];

static void collect(const scratch *file, char *text, size_t room)
{
    ssize_t size = pread(file->fd, text, room - 1, 0);
    assert_true(size >= 0);
    text[size] = '\0';
    scratch_close(file);
}

static void run_on(const char *input, const char *command, int expected)
{
    scratch files[] = {scratch_of(input, strlen(input)), scratch_of("", 0), scratch_of("", 0)};
    int status;
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        for (int fd = 0; fd < 3; fd++)
            (void)dup2(files[fd].fd, fd);
        (void)execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    scratch_close(&files[0]);
    collect(&files[1], out, sizeof out);
    collect(&files[2], err, sizeof err);
    /* A sanitizer exits with 1 too. */
    if (!WIFEXITED(status) || WEXITSTATUS(status) != expected || strstr(err, "Sanitizer") != NULL)
        fail_msg("%s ended with status %#x, not exit code %d:\n%s%s", command, status, expected,
                 out, err);
}

static void run(const char *command, int expected)
{
    run_on("", command, expected);
}

/* The whole part of a JSON member's value. */
static uint64_t member(const char *key)
{
    char label[64];
    char *end;
    (void)snprintf(label, sizeof label, "\"%s\": ", key);
    assert_contains(out, label);
    const char *value = strstr(out, label) + strlen(label);
    uint64_t number = strtoull(value, &end, 10);
    assert_true(end != value && strchr(",.}", *end) != NULL);
    return number;
}

static void expect_success(uint64_t events, uint64_t peak_live)
{
    assert_int_equal(out[0], '{');
    assert_string_equal(out + strcspn(out, "}"), "}\n");
    assert_int_equal(member("events"), events);
    assert_int_equal(member("peak_live_bytes"), peak_live);
    assert_true(member("peak_reserved_bytes") >= peak_live);
    assert_int_not_equal(member("driver_calls"), 0);
    assert_int_equal(member("failed_allocations"), 0);
    assert_int_equal(member("stream_waits"), 0);
    assert_int_equal(member("violations"), 0);
    (void)member("pages_moved");
    (void)member("cold_seconds");
    (void)member("warm_ns_per_op");
}

static void help_and_version_go_to_standard_output(void **state)
{
    (void)state;
    run(MOORAGE "--help", 0);
    assert_contains(out, "replay");
    run(MOORAGE "replay --help", 0);
    assert_contains(out, "Examples:");
    run(MOORAGE "--version", 0);
    assert_contains(out, moor_version());
}

static void unusable_input_exits_with_2(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {MOORAGE, "Usage:"},
        {MOORAGE "play", "\"play\" is not a command"},
        {MOORAGE "replay --json", "needs a trace"},
        {MOORAGE "replay --fast " CLEAN, "--fast"},
        {MOORAGE "replay " CLEAN "--limit", "--limit"},
        {MOORAGE "replay " CLEAN "--limit plenty", "\"plenty\""},
        {MOORAGE "replay " CLEAN "--limit=0", "above 0"},
        {MOORAGE "replay " CLEAN "--late-limit=0", "--late-limit takes a size above 0"},
        {MOORAGE "replay " CLEAN "--card plenty", "--card takes a size"},
        {MOORAGE "replay " CLEAN "--backend host --card 1G", "--card needs the sim backend"},
        {MOORAGE "replay " CLEAN "--backend host --spill 1G", "without --spill, MOORAGE_SPILL"},
        {MOORAGE "replay " CLEAN "--backend abacus", "abacus"},
        {MOORAGE "replay " CLEAN "--backend host --busy", "--busy needs the sim backend"},
        {MOORAGE "replay " CLEAN QUOTED(MESSY("absent.csv")), "absent.csv: cannot open"},
        {MOORAGE "replay --json " QUOTED(MESSY("refuse_negative_size.csv")), "line 3: Size"},
        {MOORAGE "replay --json " QUOTED(MESSY("refuse_rounded_size.csv")), "line 5: Size"},
        {"tar cz -C '" SOURCE_FOLDER "' LICENSE |" MOORAGE "replay -", "it is a tar archive"},
        {"tar c -H posix -C '" SOURCE_FOLDER "' LICENSE |" MOORAGE "replay -", "a tar archive"},
        {"head -c 50000 " QUOTED(BUNDLED("resnet_train")) "|" MOORAGE "replay -", "cut short"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        run(cases[i][0], 2);
        assert_string_equal(out, "");
        assert_contains(err, cases[i][1]);
    }
}

static void messy_files_replay_with_warnings_on_standard_error(void **state)
{
    (void)state;
#define ON_SIM(name) MOORAGE "replay --backend=sim --json " QUOTED(MESSY(name))
    static const char *const quiet[] = {ON_SIM("clean.csv"), ON_SIM("failure_rows.csv"),
                                        ON_SIM("no_thread_column.csv"), ON_SIM("spreadsheet.csv"),
                                        ON_SIM("utf16_tabs.txt")};
    for (size_t i = 0; i < MR_COUNT(quiet); i++) {
        run(quiet[i], 0);
        expect_success(6, 2100152);
        assert_string_equal(err, "");
    }
    run(ON_SIM("started_late.csv"), 0);
    expect_success(6, 2100152);
    assert_contains(err, "warning: ");
    run(ON_SIM("cut_tail.csv"), 0);
    expect_success(5, 2100152);
    assert_string_equal(strchr(err, '\n'), "\n");
}

static void every_backend_replays(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {MOORAGE "replay --json --backend host " CLEAN, "\"backend\": \"host\""},
        {STAND_IN MOORAGE "replay --json --backend cuda " CLEAN, "\"backend\": \"cuda\""},
        {STAND_IN MOORAGE "replay --json " CLEAN, "\"backend\": \"cuda\""},
        {STAND_IN MOORAGE "replay --json --busy " CLEAN, "\"backend\": \"sim\""},
        {STAND_IN MOORAGE "replay --json --card 1G " CLEAN, "\"backend\": \"sim\""},
        {"MOORAGE_BACKEND=host " MOORAGE "replay --json " CLEAN, "\"backend\": \"host\""},
        {"MOORAGE_BACKEND=host " MOORAGE "replay --json --backend sim " CLEAN,
         "\"backend\": \"sim\""},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        run(cases[i][0], 0);
        expect_success(6, 2100152);
        assert_contains(out, cases[i][1]);
    }
}

static void without_a_driver_the_model_is_taken(void **state)
{
    (void)state;
    if (dlopen("libcuda.so.1", RTLD_LAZY) != NULL)
        skip();
    run(MOORAGE "replay " CLEAN, 0);
    assert_contains(out, "sim (a model of a GPU, since no driver is installed)");
    assert_contains(out, "peak reserved / peak live");
    run(MOORAGE "replay --backend cuda " CLEAN, 2);
    assert_contains(err, "libcuda");
}

static void real_traces_replay_cleanly(void **state)
{
    (void)state;
    run("cat " QUOTED(BUNDLED("resnet_train")) "|" MOORAGE "replay - --backend sim --json", 0);
    expect_success(15093, 10347296624);
    assert_int_equal(member("host_waits"), 0);
    run(MOORAGE "replay --busy --json --card 1TiB " QUOTED(BUNDLED("bert_two_streams")), 0);
    expect_success(30154, 4917165296);
    run(STAND_IN MOORAGE "replay --backend cuda --json " QUOTED(BUNDLED("resnet_train")), 0);
    expect_success(15093, 10347296624);
}

static void leftovers_are_freed_before_the_next_trace(void **state)
{
    (void)state;
    run_on(HEADER "1,t,allocate,0x10,3000000000,0\n",
           MOORAGE "replay --backend sim --json --limit 4GiB " CLEAN "/dev/stdin /dev/stdin", 0);
    expect_success(8, 3000000000);
}

static void the_model_is_larger_than_any_card(void **state)
{
    (void)state;
    run_on(HEADER "1,t,allocate,0x10,300000000000,0\n", MOORAGE "replay - --backend sim --json", 0);
    expect_success(1, 300000000000);
}

static void failed_allocations_are_counted_and_exit_with_1(void **state)
{
    (void)state;
    static const char input[] = HEADER "1,t,allocate,0x10,1000,0\n"
                                       "1,t,allocate,0x20,2000000000,0\n"
                                       "1,t,free,0x20,2000000000,0\n"
                                       "1,t,allocate,0x20,9223372036854775807,0\n"
                                       "1,t,allocate,0x30,1000,0\n";
    static const char *const commands[] = {
        MOORAGE "replay - --json --limit 1.5GiB --backend sim",
        MOORAGE "replay - --json --limit=1.5GiB --backend host",
        STAND_IN MOORAGE "replay - --json --limit 1610612736 --backend cuda",
    };
    for (size_t i = 0; i < MR_COUNT(commands); i++) {
        run_on(input, commands[i], 1);
        assert_int_equal(member("events"), 5);
        assert_int_equal(member("failed_allocations"), 2);
        assert_int_equal(member("violations"), 0);
        assert_in_range(member("peak_reserved_bytes"), 2000, 1536 * MR_MIB);
        assert_contains(err, "limit");
    }
}

static void a_card_bounds_every_pass_and_a_late_limit_the_warm_ones(void **state)
{
    (void)state;
    static const char input[] = HEADER "1,t,allocate,0x10,600000000,0\n"
                                       "1,t,allocate,0x20,600000000,0\n";
    run_on(input, MOORAGE "replay - --json --card 1GiB", 1);
    assert_int_equal(member("failed_allocations"), 1);
    assert_int_equal(member("warm_failed_allocations"), 4);
    assert_null(strstr(err, "limit"));
    run_on(input, MOORAGE "replay - --json --late-limit 1GiB --backend sim", 1);
    assert_int_equal(member("failed_allocations"), 0);
    assert_int_equal(member("warm_failed_allocations"), 4);
    assert_contains(err, "limit of 1.00 GiB");
    run_on(input, STAND_IN MOORAGE "replay - --late-limit 1GiB --backend cuda", 1);
    assert_contains(out, "failed allocations  0\n  in warm passes    4\n");
    run_on(input, MOORAGE "replay - --card 3GiB --late-limit 2GiB", 0);
    assert_contains(out, "card                3.00 GiB\nlate limit          2.00 GiB\n");
}

#define SAMPLE(name) QUOTED(SOURCE_FOLDER "/tests/cli/samples/" name)
#define SNAPSHOT QUOTED(SOURCE_FOLDER "/traces/mlp_snapshot.pickle")

static void every_format_replays_gzipped_from_a_pipe(void **state)
{
    (void)state;
#define PIPED(path) "gzip -c " path "|" MOORAGE "replay - --busy --json"
    run(PIPED(SNAPSHOT), 0);
    expect_success(123, 105054376);
    run(PIPED(SAMPLE("two_devices.pickle")) " --card 80GiB", 1);
    assert_int_equal(member("events"), 6);
    assert_int_equal(member("fatal_request_bytes"), 1024 * MR_GIB);
    run(PIPED(SAMPLE("version1.trace")), 0);
    expect_success(9, 3000500);
    run(PIPED(SAMPLE("minimalloc.csv")), 0);
    expect_success(8, 1051076);
    run(PIPED(SAMPLE("early_rmm.csv")), 0);
    expect_success(6, 1051576);
}

/* `replay` is a command that prints JSON. Gives the step of its search. */
static uint64_t expect_smallest_card(const char *replay)
{
    char command[4 * PATH_MAX];
    run(replay, 0);
    uint64_t card = member("smallest_card_bytes");
    uint64_t step = member("card_step_bytes");
    for (int less = 0; less <= (card > step); less++) {
        (void)snprintf(command, sizeof command, "%s --card %" PRIu64, replay, card - less * step);
        run(command, less);
        assert_int_equal(member("violations"), 0);
        assert_contains(out, "\"smallest_card_bytes\": null");
    }
    return step;
}

#define JSON_ON_SIM MOORAGE "replay --backend sim --json "

static void the_smallest_card_fits_all_passes_and_a_step_less_does_not(void **state)
{
    (void)state;
    static const char *const replays[] = {
        JSON_ON_SIM QUOTED(BUNDLED("llama_lora")),
        JSON_ON_SIM QUOTED(BUNDLED("bert_two_streams.b")),
        JSON_ON_SIM "--busy " QUOTED(BUNDLED("bert_two_streams.b")),
        JSON_ON_SIM SNAPSHOT QUOTED(BUNDLED("resnet_train")) CLEAN,
        JSON_ON_SIM SAMPLE("died_of_oom.pickle"),
        JSON_ON_SIM SAMPLE("version1.trace"),
        "MOORAGE_POLICY=segmented " JSON_ON_SIM QUOTED(BUNDLED("resnet_train")),
    };
    for (size_t i = 0; i < MR_COUNT(replays); i++)
        assert_int_equal(expect_smallest_card(replays[i]), 2 * MR_MIB);
}

static void a_long_trace_is_searched_in_longer_steps(void **state)
{
    (void)state;
    uint64_t step = expect_smallest_card(
        "(printf '" HEADER "1,t,allocate,0x10,8589934592,0\n'; "
        "yes '1,t,allocate,0x20,512,0\n1,t,free,0x20,512,0' | head -n 1000000) |" JSON_ON_SIM "-");
    assert_int_equal(step, 8 * MR_GIB / 128);
}

static void the_smallest_card_is_one_devices_whatever_the_limit_or_backend(void **state)
{
    (void)state;
    static const char input[] = "Event Type,Device ID,Address,Stream,Size (bytes)\n"
                                "Alloc,0,0x10,0,536870912\nAlloc,1,0x20,0,1073741824\n";
    static const struct {
        const char *command;
        int status;
    } cases[] = {
        {MOORAGE "replay - --backend sim", 0},
        {MOORAGE "replay - --backend sim --limit 1MiB --late-limit 1MiB", 1},
        {"MOORAGE_LIMIT=1MiB " MOORAGE "replay - --backend sim", 1},
        {STAND_IN MOORAGE "replay - --backend cuda", 0},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        run_on(input, cases[i].command, cases[i].status);
        assert_contains(out, "smallest card       1024 MiB (1.000 of live;");
    }
}

static void a_replay_says_how_much_would_lie_in_ram(void **state)
{
    (void)state;
    static const char input[] = HEADER "1,t,allocate,0x10,1073741824,0\n";
    run_on(input, JSON_ON_SIM "- --limit 768MiB --spill 1GiB", 0);
    assert_int_equal(member("peak_spilled_bytes"), 256 * MR_MIB);
    assert_int_equal(member("smallest_card_bytes"), MR_GIB);
    run_on(input, STAND_IN MOORAGE "replay - --backend cuda --limit 768MiB --spill 1GiB", 0);
    assert_contains(out, "peak reserved       768.00 MiB\npeak in RAM         256.00 MiB\n");
    run_on(input, JSON_ON_SIM "- --card 768MiB --spill 128MiB", 1);
    run_on(input, JSON_ON_SIM "- --late-limit 768MiB --spill 1GiB", 0);
    assert_int_equal(member("peak_spilled_bytes"), 256 * MR_MIB);
    run("MOORAGE_POLICY=segmented " RUN "--spill 1GiB true", 2);
    run_on(input, JSON_ON_SIM "- --spill lots", 2);
}

static void a_run_spills_and_its_recording_tells(void **state)
{
    (void)state;
    run("cd \"$(mktemp -d)\" && trap 'rm -r \"$PWD\"' EXIT && " MOORAGE
        "run --spill 256MiB --trace t " QUOTED(HUNGRY_PATH) "&& " JSON_ON_SIM "t",
        0);
    assert_int_equal(member("events"), 5);
    assert_contains(err, "device 0 is full");
    assert_contains(err, "lay in RAM (and 2 more");
}

static void no_card_is_named_if_none_suffices(void **state)
{
    (void)state;
    static const char input[] = HEADER "1,t,allocate,0x10,1125899906842624,0\n";
    run_on(input, JSON_ON_SIM "-", 1);
    assert_contains(out, "\"smallest_card_bytes\": null");
    run_on(input, MOORAGE "replay - --backend sim", 1);
    assert_contains(out, "smallest card       none found");
}

static void a_job_that_died_must_fit_with_its_last_request(void **state)
{
    (void)state;
#define DIED HEADER "1,t,allocate,0x10,7516192768,0\n1,t,allocate failure,0,2147483648,0\n"
    static const char *const cases[][2] = {
        {"", SAMPLE("died_of_oom.pickle")},
        {DIED, "-"},
        /* A handler takes a little, and the stack unwinds. */
        {DIED "1,t,allocate,0x20,512,0\n1,t,free,0x20,512,0\n1,t,free,0x10,7516192768,0\n", "-"},
        /* It saves a checkpoint. */
        {DIED "1,t,allocate,0x20,104857600,0\n1,t,free,0x20,104857600,0\n", "-"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        char command[PATH_MAX];
        for (int limit = 8; limit <= 10; limit += 2) {
            (void)snprintf(command, sizeof command, "%s replay %s --backend sim --json --limit %dG",
                           MOORAGE, cases[i][1], limit);
            run_on(cases[i][0], command, limit == 8);
            assert_int_equal(member("failed_allocations"), limit == 8);
            assert_int_equal(member("peak_live_bytes"), 9 * MR_GIB);
            assert_int_equal(member("fatal_request_bytes"), 2 * MR_GIB);
            assert_contains(out, "\"peak_known\": false");
        }
        assert_true(member("peak_reserved_bytes") >= 9 * MR_GIB);
        assert_contains(err, "whether the whole run fits is unknown");
    }
    run("MOORAGE_TRACE=/dev/fd/0 " QUOTED(HUNGRY_PATH) "&&" MOORAGE
                                                       "replay - --backend sim --limit 256MiB",
        1);
    assert_contains(out, "ran out of memory, asking for 100");
}

#define FAILS(size) "1,t,allocate failure,0," #size ",0\n"
#define BRIEFLY(size) "1,t,allocate,0x20," #size ",0\n1,t,free,0x20," #size ",0\n"

static void a_job_may_die_of_its_first_request(void **state)
{
    (void)state;
    static const char *const inputs[] = {HEADER FAILS(9663676416),
                                         HEADER FAILS(9663676416) BRIEFLY(512)};
    for (size_t i = 0; i < MR_COUNT(inputs); i++) {
        run_on(inputs[i], MOORAGE "replay - --backend sim --json --limit 8GiB", 1);
        assert_int_equal(member("fatal_request_bytes"), 9 * MR_GIB);
        assert_int_equal(member("skipped_failures"), 0);
        (void)member("warm_ns_per_op");
        run_on(inputs[i], MOORAGE "report - -o -", 0);
    }
    run_on(HEADER FAILS(1125899906842624), MOORAGE "replay - --backend sim", 1);
    assert_contains(err, "which no device holds");
}

static void a_failure_that_the_program_outlived_is_counted_but_not_replayed(void **state)
{
    (void)state;
#define FOUR(rows) rows rows rows rows
    static const struct {
        const char *input;
        uint64_t skipped;
        bool known;
    } cases[] = {
        /* It halves its request, once or often. */
        {DIED BRIEFLY(1000000000), 1, true},
        {DIED FAILS(1073741824) FAILS(536870912) BRIEFLY(268435456), 3, true},
        /* It does without, and works on. */
        {HEADER FAILS(8000) FOUR(FOUR(BRIEFLY(1000))), 1, true},
        /* It saves a large checkpoint in pieces. */
        {DIED FOUR(FOUR(BRIEFLY(400000000))), 1, false},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        run_on(cases[i].input, MOORAGE "replay - --backend sim --json --limit 8GiB", 0);
        assert_int_equal(member("skipped_failures"), cases[i].skipped);
        assert_int_equal(member("fatal_request_bytes"), 0);
        assert_contains(out, cases[i].known ? "\"peak_known\": true" : "\"peak_known\": false");
        assert_int_equal(err[0] == '\0', cases[i].known);
        run_on(cases[i].input, MOORAGE "replay - --backend sim", 0);
        assert_contains(out, "failed in the traced program, and not replayed");
    }
}

static void part_of_a_run_does_not_pass_for_the_whole(void **state)
{
    (void)state;
    static const char *const sources[] = {
        "cat " SAMPLE("one_entry_history.pickle"), "cat " QUOTED(MESSY("started_late.csv")),
        "cat " QUOTED(MESSY("cut_tail.csv")), "head -c 200 " SAMPLE("version2.trace")};
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        char command[PATH_MAX];
        (void)snprintf(command, sizeof command, "%s | %s replay - --backend sim --limit 4GiB",
                       sources[i], MOORAGE);
        run(command, 0);
        assert_contains(out, "the run's peak is unknown");
        assert_contains(out, " MiB for this part (");
        assert_contains(err, "whether the whole run fits is unknown");
    }
    run(MOORAGE "replay --backend sim --limit 4GiB " SNAPSHOT CLEAN, 0);
    assert_null(strstr(out, "unknown"));
    assert_string_equal(err, "");
}

static void a_trace_needs_as_many_devices_as_it_uses(void **state)
{
    (void)state;
    run(MOORAGE "replay --backend sim " SAMPLE("version1.trace"), 0);
    assert_contains(out, "  device 1 ");
    assert_contains(out, "  pinned, device 0 ");
    run(STAND_IN MOORAGE "replay --backend cuda --json " SAMPLE("version1.trace"), 0);
    expect_success(9, 3000500);
    run(MOORAGE "replay --backend host " SAMPLE("version1.trace"), 2);
    assert_contains(err, "uses 2 devices");
    run_on("Event Type,Device ID,Address,Stream,Size (bytes)\nAlloc,7,0x10,0x70,5\n",
           MOORAGE "replay - --backend host --json", 0);
    expect_success(1, 5);
}

static void run_becomes_the_command_with_the_trace_set(void **state)
{
    (void)state;
    run("cd /tmp && " RUN "--trace a-%p sh -c 'echo $MOORAGE_TRACE; exit 7' --help", 7);
    assert_string_equal(out, "/tmp/a-%p\n");
    run(RUN "-- no-such-program", 127);
    assert_contains(err, "cannot run no-such-program");
    run(RUN "--trace /absent/folder/a -- true", 2);
    assert_contains(err, "No such file");
    run(RUN "--trace /tmp -- true", 2);
    run(MOORAGE "run", 2);
}

static void run_adds_the_preload_once_unless_told_not_to(void **state)
{
    (void)state;
#define SHOW " sh -c 'echo \"$MOORAGE_STRICT ${LD_PRELOAD%%/*}${LD_PRELOAD##*/}\"'"
    run(MOORAGE "run --no-preload" SHOW, 0);
    assert_string_equal(out, " \n");
#ifndef SANITIZED
    run("LD_PRELOAD=libm.so.6 " RUN "--strict" SHOW, 0);
    assert_string_equal(out, "1 libm.so.6:libmoorage-preload.so\n");
    run(RUN RUN "printenv LD_PRELOAD", 0);
    assert_null(strchr(out, ':'));
    assert_string_equal(err, "");
    run("LD_PRELOAD=libm.so.6 " RUN RUN "--no-preload printenv LD_PRELOAD", 0);
    assert_string_equal(out, "libm.so.6\n");
    run("env -u PYTHONPATH " RUN RUN "printenv PYTHONPATH", 0);
    assert_null(strchr(out, ':'));
    run("MOORAGE_LIMIT=50% " RUN "true", 2);
    assert_non_null(strstr(err, "MOORAGE_LIMIT"));
    run("ASAN_OPTIONS=own=1 " RUN "printenv ASAN_OPTIONS", 0);
    assert_string_equal(out, "verify_asan_link_order=0:own=1\n");
#endif
}

/* The second run replaces the first one's FILE. */
static void processes_in_turn_under_one_run_keep_their_recordings(void **state)
{
    (void)state;
#define TWO_IN_TURN RUN "--trace t -- sh -c '\"$0\" && \"$0\"' " QUOTED(HUNGRY_PATH)
    run("cd \"$(mktemp -d)\" && trap 'rm -r \"$PWD\"' EXIT && " TWO_IN_TURN
        "&& ls | wc -l && " TWO_IN_TURN "&& ls | wc -l && " MOORAGE "replay t* --backend sim",
        0);
    assert_memory_equal(out, "2\n3\n", 4);
    assert_contains(out, "events              6\n");
}

static void a_run_inside_another_keeps_its_recordings(void **state)
{
    (void)state;
    run("cd \"$(mktemp -d)\" && trap 'rm -r \"$PWD\"' EXIT && " RUN "--trace t -- sh -c '"
        "\"$0\" && \"$1\" run \"$0\" && \"$1\" run --trace t \"$0\" && "
        "\"$1\" run --trace u \"$0\" && \"$1\" run --trace u \"$0\"' " QUOTED(HUNGRY_PATH) MOORAGE
        "&& ls t* | wc -l && ls u* | wc -l",
        0);
    assert_string_equal(out, "3\n1\n");
}

static void a_misspelt_variable_earns_a_warning(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"MOORAGE_LIMT", "MOORAGE_LIMIT"},       {"MOORAGE_HUGEPAGES", "MOORAGE_HUGE_PAGES"},
        {"moorage_trace", "MOORAGE_TRACE"},      {"MOORAGE_CACHEDIR", "MOORAGE_CACHE_DIR"},
        {"MOORGAE_POLICY", "MOORAGE_POLICY"},    {"MOORAGE_BACKENDS", "MOORAGE_BACKEND"},
        {"MOORAGE_TRACE_FILE", "MOORAGE_TRACE"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        char text[PATH_MAX];
        (void)snprintf(text, sizeof text,
                       "env -i %s=1 %s run /bin/true; env -i %s=1 %s doctor --json | grep settings",
                       cases[i][0], MOORAGE, cases[i][0], MOORAGE);
        run(text, 0);
        (void)snprintf(text, sizeof text,
                       "moorage: warning: nothing reads %s; the nearest name is %s\n", cases[i][0],
                       cases[i][1]);
        assert_string_equal(err, text);
        assert_contains(out, "\"status\": \"warning\"");
        assert_contains(out, cases[i][0]);
        assert_contains(out, cases[i][1]);
    }
}

static void no_variable_that_is_read_earns_a_warning(void **state)
{
    (void)state;
    run("cd " QUOTED(SOURCE_FOLDER) "&& env -i STORAGE_BACKEND= $(grep -rhoIE "
                                    "'\"MOORAGE_[A-Z_]+\"' src cli include python | "
                                    "sort -u | sed 's/\"//; s/\"/=/') " RUN "/usr/bin/env",
        0);
    assert_contains(out, "MOORAGE_CACHE_DIR=");
    assert_string_equal(err, "");
}

static void a_replay_does_not_record_over_its_trace(void **state)
{
    (void)state;
    run_on(HEADER "1,t,allocate,0x10,1,0\n",
           "MOORAGE_TRACE=/dev/stdin " MOORAGE "replay /dev/stdin --backend sim >&2; cat", 0);
    assert_contains(out, HEADER);
}

static void output_that_cannot_be_written_is_a_failure(void **state)
{
    (void)state;
    run(MOORAGE "replay --backend sim " CLEAN ">/dev/full", 1);
    assert_contains(err, "cannot write");
}

/* The limit is 5% above the peak. Pages as large as two streams otherwise get lose more. */
static void a_tight_limit_keeps_pages_small(void **state)
{
    (void)state;
    run(MOORAGE
        "replay --busy --json --card 1TiB --limit 5163000000 " QUOTED(BUNDLED("bert_two_streams")),
        0);
    assert_int_equal(member("warm_failed_allocations"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_version_go_to_standard_output),
        cmocka_unit_test(unusable_input_exits_with_2),
        cmocka_unit_test(messy_files_replay_with_warnings_on_standard_error),
        cmocka_unit_test(every_backend_replays),
        cmocka_unit_test(without_a_driver_the_model_is_taken),
        cmocka_unit_test(real_traces_replay_cleanly),
        cmocka_unit_test(a_tight_limit_keeps_pages_small),
        cmocka_unit_test(leftovers_are_freed_before_the_next_trace),
        cmocka_unit_test(the_model_is_larger_than_any_card),
        cmocka_unit_test(failed_allocations_are_counted_and_exit_with_1),
        cmocka_unit_test(a_card_bounds_every_pass_and_a_late_limit_the_warm_ones),
        cmocka_unit_test(every_format_replays_gzipped_from_a_pipe),
        cmocka_unit_test(the_smallest_card_fits_all_passes_and_a_step_less_does_not),
        cmocka_unit_test(a_long_trace_is_searched_in_longer_steps),
        cmocka_unit_test(the_smallest_card_is_one_devices_whatever_the_limit_or_backend),
        cmocka_unit_test(a_replay_says_how_much_would_lie_in_ram),
        cmocka_unit_test(a_run_spills_and_its_recording_tells),
        cmocka_unit_test(no_card_is_named_if_none_suffices),
        cmocka_unit_test(a_job_that_died_must_fit_with_its_last_request),
        cmocka_unit_test(a_job_may_die_of_its_first_request),
        cmocka_unit_test(a_failure_that_the_program_outlived_is_counted_but_not_replayed),
        cmocka_unit_test(part_of_a_run_does_not_pass_for_the_whole),
        cmocka_unit_test(a_trace_needs_as_many_devices_as_it_uses),
        cmocka_unit_test(run_becomes_the_command_with_the_trace_set),
        cmocka_unit_test(run_adds_the_preload_once_unless_told_not_to),
        cmocka_unit_test(processes_in_turn_under_one_run_keep_their_recordings),
        cmocka_unit_test(a_run_inside_another_keeps_its_recordings),
        cmocka_unit_test(a_misspelt_variable_earns_a_warning),
        cmocka_unit_test(no_variable_that_is_read_earns_a_warning),
        cmocka_unit_test(a_replay_does_not_record_over_its_trace),
        cmocka_unit_test(output_that_cannot_be_written_is_a_failure),
    };
    (void)unsetenv("MOORAGE_BACKEND");
    (void)unsetenv("MOORAGE_LIMIT");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
