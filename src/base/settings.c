#include "base/settings.h"

#include "base/args.h"
#include "base/bytes.h"

#include <stdlib.h>
#include <string.h>

static bool parse_backend(const char *text, mr_settings *settings)
{
    settings->backend = text;
    return true;
}

static bool parse_limit(const char *text, mr_settings *settings)
{
    return mr_bytes_parse(text, &settings->limit);
}

static bool parse_spill(const char *text, mr_settings *settings)
{
    return mr_bytes_parse(text, &settings->spill);
}

static bool parse_slack(const char *text, mr_settings *settings)
{
    if (strcmp(text, "never-wait") == 0) {
        settings->slack = MOOR_SLACK_NEVER_WAIT;
        return true;
    }
    if (!mr_bytes_parse(text, &settings->slack))
        return false;
    settings->slack = mr_max(settings->slack, 1); /* written out, 0 means none, not the default */
    return true;
}

static bool parse_policy(const char *text, mr_settings *settings)
{
    bool paged = strcmp(text, "paged") == 0;
    settings->policy = paged ? MOOR_POLICY_PAGED : MOOR_POLICY_SEGMENTED;
    return paged || strcmp(text, "segmented") == 0;
}

static bool parse_pinned_cache(const char *text, mr_settings *settings)
{
    if (!mr_bytes_parse(text, &settings->pinned_cache))
        return false;
    settings->pinned_cache = mr_max(settings->pinned_cache, 1); /* as for the slack */
    return true;
}

static bool parse_huge_pages(const char *text, mr_settings *settings)
{
    static const char *const words[] = {[MOOR_HUGE_TRANSPARENT] = "transparent",
                                        [MOOR_HUGE_RESERVED] = "reserved",
                                        [MOOR_HUGE_NONE] = "none"};
    for (size_t i = MOOR_HUGE_TRANSPARENT; i < MR_COUNT(words); i++) {
        if (strcmp(text, words[i]) == 0)
            settings->huge_pages = (moor_huge_pages)i;
    }
    return settings->huge_pages != MOOR_HUGE_DEFAULT;
}

static bool is_switch(const char *text, mr_settings *settings)
{
    (void)settings;
    return strcmp(text, "1") == 0 || strcmp(text, "0") == 0;
}

static bool parse_check(const char *text, mr_settings *settings)
{
    settings->check = strcmp(text, "1") == 0;
    return is_switch(text, settings);
}

static bool parse_top(const char *text, mr_settings *settings)
{
    settings->hidden = strcmp(text, "0") == 0;
    return settings->hidden || strcmp(text, "1") == 0;
}

static const struct {
    const char *name;
    bool (*parse)(const char *text, mr_settings *settings);
    const char *expected;
    size_t option; /* the offset of the word in moor_options that overrides it; 0 if none does */
} variables[] = {
    {"MOORAGE_BACKEND", parse_backend, "a backend's name", offsetof(moor_options, backend)},
    {"MOORAGE_LIMIT", parse_limit, "a size such as 40GiB", offsetof(moor_options, limit)},
    {"MOORAGE_SLACK", parse_slack, "a size such as 512MiB, or never-wait",
     offsetof(moor_options, slack)},
    {"MOORAGE_SPILL", parse_spill, "a size such as 32GiB", 0},
    {"MOORAGE_POLICY", parse_policy, "paged or segmented", 0},
    {"MOORAGE_PINNED_CACHE", parse_pinned_cache, "a size such as 4GiB", 0},
    {"MOORAGE_HUGE_PAGES", parse_huge_pages, "transparent, reserved or none", 0},
    {"MOORAGE_CHECK", parse_check, "1 or 0", 0},
    {"MOORAGE_TOP", parse_top, "1 or 0", 0},
    /* The recorder reads these. */
    {.name = "MOORAGE_TRACE"},
    {.name = "MOORAGE_TRACE_SINCE"},
    {.name = "MOORAGE_REPORT_TO"},
    /* The preload reads this. */
    {"MOORAGE_STRICT", is_switch, "1 or 0", 0},
    /* The Python package reads these. */
    {.name = "MOORAGE_CACHE_DIR"},
    {.name = "MOORAGE_OFFLOAD"},
};

const char *mr_setting_name(size_t index)
{
    return index < MR_COUNT(variables) ? variables[index].name : NULL;
}

static bool overridden(const moor_options *options, size_t offset)
{
    uintptr_t word;
    memcpy(&word, (const char *)options + offset, sizeof word);
    return offset != 0 && word != 0;
}

moor_status mr_settings_read(const moor_options *options, mr_settings *settings)
{
    moor_options given;
    MR_TRY(mr_struct_read(&given, sizeof given, options));
    *settings = (mr_settings){.backend = given.backend, .limit = given.limit, .slack = given.slack};
    for (size_t i = 0; i < MR_COUNT(variables); i++) {
        const char *text = getenv(variables[i].name);
        if (variables[i].parse == NULL || text == NULL || *text == '\0' ||
            overridden(&given, variables[i].option))
            continue;
        if (!variables[i].parse(text, settings))
            return mr_fail(MOOR_ERR_INVALID, "%s is \"%.80s\"; expected %s", variables[i].name,
                           text, variables[i].expected);
    }
    if (settings->spill != 0 && settings->policy == MOOR_POLICY_SEGMENTED)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "MOORAGE_SPILL needs paged pools, and MOORAGE_POLICY is segmented");
    return MOOR_OK;
}
