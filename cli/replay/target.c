#include "replay/target.h"

#include "base/meta.h"
#include "base/status.h"
#include "base/util.h"
#include "context/open.h"

#include <moorage/stream.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NULL unless the settings have something that only the model offers. */
static const char *option_of_sim(const replay_settings *settings)
{
    if (settings->card != 0)
        return "--card";
    return settings->busy ? "--busy" : NULL;
}

static const char *backend_name(const replay_settings *settings)
{
    const char *variable = getenv("MOORAGE_BACKEND");
    if (settings->backend != NULL)
        return settings->backend;
    if (variable != NULL && *variable != '\0')
        return variable;
    return option_of_sim(settings) != NULL ? "sim" : NULL;
}

static int devices_of(const replay_settings *settings)
{
    return settings->devices != 0 ? settings->devices : 1;
}

static moor_status open_backend(const replay_settings *settings, replay_target *target)
{
    const char *name = backend_name(settings);
    mr_backend *opened;
    MR_TRY(mr_backend_open(name, &opened));
    /* The library would fall back on real RAM, which a trace from a large GPU need not fit. */
    target->no_driver = name == NULL && strcmp(opened->ops->name, "host") == 0;
    if (target->no_driver || mr_sim_of(opened) != NULL) {
        opened->ops->close(opened);
        size_t card = settings->card != 0 ? settings->card : REPLAY_LARGEST_CARD;
        mr_sim_options options = {.devices = devices_of(settings),
                                  .capacity = card,
                                  .busy = settings->busy,
                                  .pins_lazily = true};
        MR_TRY(mr_sim_open(&options, &target->sim));
        target->backend = mr_sim_backend(target->sim);
        return MOOR_OK;
    }
    const char *option = option_of_sim(settings);
    moor_status status = option != NULL
                             ? mr_fail(MOOR_ERR_INVALID, "%s needs the sim backend, not %s", option,
                                       opened->ops->name)
                             : meter_open(opened, &target->backend);
    if (status != MOOR_OK)
        opened->ops->close(opened);
    return status;
}

static moor_status open_pool(const replay_settings *settings, size_t stream_count,
                             replay_target *target)
{
    moor_options options = MOOR_OPTIONS_INIT;
    options.backend = target->backend->ops->name;
    options.limit = settings->limit;
    if (devices_of(settings) > 1 && devices_of(settings) > target->backend->device_count)
        return mr_fail(MOOR_ERR_BAD_DEVICE,
                       "the trace uses %d devices, and the %s backend has %d; use --backend sim",
                       settings->devices, options.backend, target->backend->device_count);
    MR_TRY(mr_open_on(target->backend, &options, &target->context));
    MR_TRY(moor_set_captures_announced(target->context, 1)); /* a replay captures nothing */
    MR_TRY(moor_pool_default(target->context, MOOR_DEVICE, 0, &target->pool));
    /* Making the driver's context takes far longer than a pass, and must not be timed with one. */
    mr_device_props props;
    for (int device = 0; device < devices_of(settings); device++)
        MR_TRY(target->backend->ops->device_open(target->backend, device, &props));
    target->streams = mr_meta_alloc(stream_count * sizeof(moor_stream *));
    if (target->streams == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 1; i < stream_count; i++)
        MR_TRY(moor_stream_create(target->context, 0, &target->streams[i]));
    return MOOR_OK;
}

moor_status replay_target_open(const replay_settings *settings, size_t stream_count,
                               replay_target *target)
{
    *target = (replay_target){.late_limit = settings->late_limit};
    MR_TRY(open_backend(settings, target));
    moor_status status = open_pool(settings, stream_count, target);
    if (status != MOOR_OK) {
        char cause[MR_MESSAGE_SIZE];
        mr_sim_verdict verdict;
        (void)snprintf(cause, sizeof cause, "%s", moor_error_message());
        (void)replay_target_close(target, &verdict);
        return mr_fail(status, "%s", cause);
    }
    return MOOR_OK;
}

meter_reading replay_target_read(const replay_target *target)
{
    if (target->sim == NULL)
        return meter_read(target->backend);
    mr_sim_counters counters = mr_sim_count(target->sim);
    meter_reading reading = {.calls = counters.calls,
                             .host_waits = counters.host_waits,
                             .stream_waits = counters.stream_waits};
    for (int device = 0; device < target->backend->device_count; device++) {
        reading.physical += counters.physical[device];
        reading.peak_physical += counters.peak_physical[device];
    }
    return reading;
}

moor_status replay_target_close(replay_target *target, mr_sim_verdict *verdict)
{
    moor_status status = target->context != NULL ? moor_close(target->context) : MOOR_OK;
    *verdict = (mr_sim_verdict){0};
    if (target->sim != NULL) {
        mr_sim_held held = mr_sim_leaks(target->sim);
        *verdict = mr_sim_violations(target->sim);
        if (verdict->total == 0 && held.total != 0)
            (void)snprintf(verdict->first, sizeof verdict->first, "still held after closing: %s",
                           held.text);
        verdict->total += held.total;
    }
    mr_meta_free(target->streams);
    target->backend->ops->close(target->backend);
    return status;
}
