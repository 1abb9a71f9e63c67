#include "support/scene.h"

#include "base/settings.h"

static void set(const char *name, const char *value)
{
    assert_int_equal(setenv(name, value, 1), 0);
}

static mr_settings settings_with(const moor_options *options)
{
    mr_settings settings = {0};
    assert_ok(mr_settings_read(options, &settings));
    return settings;
}

TEST(an_empty_variable_is_the_default)
{
    set("MOORAGE_BACKEND", "");
    set("MOORAGE_LIMIT", "");
    set("MOORAGE_SLACK", "");
    set("MOORAGE_POLICY", "");
    mr_settings settings = settings_with(NULL);
    assert_null(settings.backend);
    assert_int_equal(settings.limit, 0);
    assert_int_equal(settings.slack, 0);
    assert_int_equal(settings.policy, MOOR_POLICY_DEFAULT);
}

TEST(each_option_beats_its_own_variable_only)
{
    set("MOORAGE_BACKEND", "host");
    set("MOORAGE_LIMIT", "40GiB");
    set("MOORAGE_SLACK", "1MB");
    for (unsigned given = 0; given < 8; given++) {
        moor_options options = {sizeof options, .backend = given & 1 ? "sim" : NULL,
                                .limit = given & 2 ? 5 : 0, .slack = given & 4 ? 6 : 0};
        mr_settings settings = settings_with(&options);
        assert_string_equal(settings.backend, given & 1 ? "sim" : "host");
        assert_int_equal(settings.limit, given & 2 ? 5 : 40 * MR_GIB);
        assert_int_equal(settings.slack, given & 4 ? 6 : 1000000);
    }
}

TEST(an_overridden_variable_is_not_read)
{
    moor_options options = {sizeof options, .limit = 5, .slack = 6};
    set("MOORAGE_LIMIT", "plenty");
    set("MOORAGE_SLACK", "some");
    assert_int_equal(settings_with(&options).limit, 5);
}

TEST(a_slack_may_be_none_or_endless)
{
    set("MOORAGE_SLACK", "never-wait");
    assert_int_equal(settings_with(NULL).slack, MOOR_SLACK_NEVER_WAIT);
    set("MOORAGE_SLACK", "0");
    assert_in_range(settings_with(NULL).slack, 1, MOOR_MIN_ALIGNMENT - 1);
}

TEST(a_bad_value_is_named_and_opens_nothing)
{
    static const char *const cases[][2] = {
        {"MOORAGE_LIMIT", "plenty"}, {"MOORAGE_LIMIT", "-1"},     {"MOORAGE_LIMIT", "99999999999T"},
        {"MOORAGE_SLACK", "%s%s%n"}, {"MOORAGE_POLICY", "fixed"}, {"MOORAGE_BACKEND", "abacus"},
    };
    for (size_t i = 0; i < MR_COUNT(cases); i++) {
        moor_context *untouched = ctx;
        set("MOORAGE_BACKEND", "sim");
        set(cases[i][0], cases[i][1]);
        assert_status(moor_open(NULL, &untouched), MOOR_ERR_INVALID);
        assert_contains(moor_error_message(), cases[i][1]);
        if (strcmp(cases[i][0], "MOORAGE_BACKEND") != 0)
            assert_contains(moor_error_message(), cases[i][0]);
        assert_ptr_equal(untouched, ctx);
        forget_variables();
    }
}

TEST(the_variable_chooses_the_backend)
{
    set("MOORAGE_BACKEND", "sim");
    scene_open_named(NULL);
    assert_string_equal(moor_backend_name(ctx), "sim");
    scene_open_named("host");
    assert_string_equal(moor_backend_name(ctx), "host");
}

TEST(the_limit_binds_each_default_device_pool_and_no_other)
{
    set("MOORAGE_LIMIT", "8MiB");
    scene_open(NULL, NULL);
    /* Settings are read once, at the opening. */
    set("MOORAGE_LIMIT", "1GiB");
    for (int device = 0; device < 2; device++) {
        void *block = take(default_pool(MOOR_DEVICE, device), 8 * MR_MIB);
        assert_status(moor_alloc(default_pool(MOOR_DEVICE, device), 1, NULL, &block),
                      MOOR_ERR_OUT_OF_MEMORY);
    }
    assert_int_equal(stats_of(default_pool(MOOR_PINNED, 0)).limit, 0);
    assert_int_equal(stats_of(pool_of(MOOR_POLICY_PAGED)).limit, 0);
}

TEST(the_policy_decides_whether_default_pools_map)
{
    for (int paged = 0; paged < 2; paged++) {
        set("MOORAGE_POLICY", paged ? "paged" : "segmented");
        scene_open(NULL, NULL);
        take(default_pool(MOOR_DEVICE, 0), 1);
        assert_int_equal(mr_sim_count(rig.sim).mappings != 0, paged);
        assert_non_null(take(default_pool(MOOR_HOST, 0), 1));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(an_empty_variable_is_the_default),
        SCENE(each_option_beats_its_own_variable_only),
        SCENE(an_overridden_variable_is_not_read),
        SCENE(a_slack_may_be_none_or_endless),
        SCENE(a_bad_value_is_named_and_opens_nothing),
        SCENE(the_variable_chooses_the_backend),
        SCENE(the_limit_binds_each_default_device_pool_and_no_other),
        SCENE(the_policy_decides_whether_default_pools_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
