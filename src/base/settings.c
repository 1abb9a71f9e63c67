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

static const struct {
    const char *name;
    bool (*parse)(const char *text, mr_settings *settings);
    const char *expected;
} variables[] = {
    {"MOORAGE_BACKEND", parse_backend, "a backend's name"},
    {"MOORAGE_LIMIT", parse_limit, "a size such as 40GiB"},
    {"MOORAGE_SLACK", parse_slack, "a size such as 512MiB, or never-wait"},
    {"MOORAGE_POLICY", parse_policy, "paged or segmented"},
};

moor_status mr_settings_read(const moor_options *options, mr_settings *settings)
{
    moor_options given;
    MR_TRY(mr_struct_read(&given, sizeof given, options));
    *settings = (mr_settings){0};
    for (size_t i = 0; i < MR_COUNT(variables); i++) {
        const char *text = getenv(variables[i].name);
        if (text != NULL && *text != '\0' && !variables[i].parse(text, settings))
            return mr_fail(MOOR_ERR_INVALID, "%s is \"%.80s\"; expected %s", variables[i].name,
                           text, variables[i].expected);
    }
    if (given.backend != NULL)
        settings->backend = given.backend;
    if (given.limit != 0)
        settings->limit = given.limit;
    if (given.slack != 0)
        settings->slack = given.slack;
    return MOOR_OK;
}
