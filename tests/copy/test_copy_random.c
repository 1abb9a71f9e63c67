/* Seeded copies, fills and batches among every kind of memory, against a model of the bytes. */
#include "copy/calls.h"
#include "copy/world.h"

#include "context/context.h"

#include <pthread.h>

#define AREA (128 * MR_KIB)
#define THREADS 3

typedef struct player {
    world w;
    size_t rounds;
    char problem[256];
} player;

static void *play(void *argument)
{
    player *p = argument;
    for (size_t round = 0; round < p->rounds; round++) {
        moor_status status = world_play(&p->w, 6);
        const char *problem = status != MOOR_OK ? moor_error_message() : world_differs(&p->w);
        if (problem != NULL) {
            (void)snprintf(p->problem, sizeof p->problem, "round %zu: %s", round, problem);
            break;
        }
    }
    return NULL;
}

static void play_alone(uint64_t seed)
{
    player p = {.rounds = seed % 5 == 3 ? 8 : 20};
    shrink_tuning(ctx);
    if (seed % 3 == 0)
        ctx->copier.tuning.tables.size = 100 * sizeof(moor_transfer);
    /* A batch treats blocks of a MiB differently. */
    world_open(&p.w, ctx, rig.sim, seed % 5 == 3 ? MR_MIB : AREA, seed);
    play(&p);
    assert_string_equal(p.problem, "");
    world_close(&p.w);
}

TEST(on_models_of_every_temper)
{
    const char *more = getenv("MOORAGE_TEST_SEEDS");
    uint64_t seeds = more != NULL ? strtoull(more, NULL, 10) : 4;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        mr_sim_options model = {.seed = seed,
                                .busy = seed & 1,
                                .distinct_aliases = seed % 4 != 0,
                                .isolated = rig_on("ascend") ? 0 : seed & 2};
        scene_open(&model, NULL);
        play_alone(seed);
        assert_true(calls_of(MR_SIM_OP_GATHER) != 0 || !RIG_GATHERS);
        assert_true(calls_of(MR_SIM_OP_COPY_MANY) != 0 || !RIG_BATCHES);
    }
}

TEST(on_the_host_backend)
{
    scene_open_named("host");
    play_alone(7);
}

/* They share the tables, the stages and the workers, of which there are too few. */
TEST(on_several_threads)
{
    static player players[THREADS];
    pthread_t threads[THREADS];
    scene_open(&(mr_sim_options){.busy = true, .distinct_aliases = true}, NULL);
    shrink_tuning(ctx);
    for (size_t i = 0; i < THREADS; i++) {
        players[i] = (player){.rounds = 15};
        world_open(&players[i].w, ctx, rig.sim, AREA, 100 + i);
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, play, &players[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (size_t i = 0; i < THREADS; i++) {
        assert_string_equal(players[i].problem, "");
        world_close(&players[i].w);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(on_models_of_every_temper),
        SCENE(on_the_host_backend),
        SCENE(on_several_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
