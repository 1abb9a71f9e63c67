/* A model's life, its verdict, and the controls that tests have over it. */
#include "backend/sim_module.h"
#include "sim/model.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_DEVICES 2
#define DEFAULT_CAPACITY (80 * MR_GIB)

moor_status mr_sim_open(const mr_sim_options *options, mr_sim **sim)
{
    mr_sim_options chosen = options != NULL ? *options : (mr_sim_options){0};
    if (chosen.devices < 0 || chosen.devices > MR_MAX_DEVICES)
        return mr_fail(MOOR_ERR_INVALID, "sim: %d devices asked for; it models 1 to %d",
                       chosen.devices, MR_MAX_DEVICES);
    if (chosen.devices == 0)
        chosen.devices = DEFAULT_DEVICES;
    if (chosen.capacity == 0)
        chosen.capacity = DEFAULT_CAPACITY;
    if (chosen.pin_unit == 0)
        chosen.pin_unit = 1;
    chosen.kinds = chosen.kinds != 0 ? chosen.kinds | MR_COMMON_KINDS : MR_ALL_KINDS;

    mr_sim *fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL)
        return mr_sim_no_memory();
    bool has_key = pthread_key_create(&fresh->thread_key, NULL) == 0;
    if (!has_key || pthread_key_create(&fresh->device_key, NULL) != 0) {
        if (has_key)
            (void)pthread_key_delete(fresh->thread_key);
        free(fresh);
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: no thread-specific key is left");
    }
    (void)pthread_mutex_init(&fresh->lock, NULL);
    fresh->backend = (mr_backend){&mr_sim_ops,
                                  chosen.devices,
                                  fresh,
                                  chosen.pin_unit,
                                  .kinds = chosen.kinds,
                                  .maps_ram = true,
                                  .gathers_blocks = true,
                                  .pins_lazily = chosen.pins_lazily};
    fresh->backend.legacy = MR_LEGACY_QUERIED;
    fresh->options = chosen;
    for (int device = 0; device < chosen.devices; device++)
        fresh->backend.shares[device] = MR_SHARES_PAGES | (chosen.no_ipc ? 0 : MR_SHARES_IPC) |
                                        (chosen.no_dmabuf ? 0 : MR_SHARES_ANY_DMABUF);
    fresh->random = chosen.seed;
    fresh->streams.recycles = true;
    /* One granule in, so that nothing comes to rely on addresses aligned beyond the promise. */
    fresh->fresh_address = MR_SIM_ADDRESS_LOW + MR_SIM_GRANULARITY;
    *sim = fresh;
    return MOOR_OK;
}

void mr_sim_close(mr_sim *sim)
{
    if (sim == NULL)
        return;
    mr_sim_graphs_finish(mr_sim_graphs_take_all(sim));
    mr_sim_memory_destroy(sim);
    mr_sim_streams_destroy(sim);
    mr_sim_work_destroy(sim);
    (void)pthread_key_delete(sim->thread_key);
    (void)pthread_key_delete(sim->device_key);
    (void)pthread_mutex_destroy(&sim->lock);
    free(sim);
}

mr_backend *mr_sim_backend(mr_sim *sim)
{
    return &sim->backend;
}

moor_status mr_sim_backend_open(mr_backend **backend)
{
    mr_sim *sim;
    MR_TRY(mr_sim_open(NULL, &sim));
    *backend = &sim->backend;
    return MOOR_OK;
}

mr_sim *mr_sim_of(mr_backend *backend)
{
    return backend != NULL && backend->ops == &mr_sim_ops ? (mr_sim *)backend : NULL;
}

void mr_sim_lock(mr_sim *sim)
{
    (void)pthread_mutex_lock(&sim->lock);
}

void mr_sim_unlock(mr_sim *sim)
{
    (void)pthread_mutex_unlock(&sim->lock);
}

/* ---- Devices ---- */

moor_status mr_sim_valid_device(mr_sim *sim, int device, const char *call)
{
    if (device < 0 || device >= sim->backend.device_count)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s on device %d, which does not exist", call,
                             device);
    return MOOR_OK;
}

moor_status mr_sim_opened_device(mr_sim *sim, int device, const char *call)
{
    MR_TRY(mr_sim_valid_device(sim, device, call));
    if ((sim->counters.opened >> device & 1) == 0)
        return mr_sim_refuse(sim, MR_SIM_RULE, "%s on device %d, which is not open", call, device);
    return MOOR_OK;
}

void mr_sim_set_device(mr_sim *sim, int device)
{
    (void)pthread_setspecific(sim->device_key, (void *)(intptr_t)device);
}

bool mr_sim_reaches(const mr_sim *sim, int from, int owner)
{
    uint64_t isolated = sim->options.isolated;
    return from == owner || ((isolated >> from | isolated >> owner) & 1) == 0;
}

/* ---- The verdict ---- */

void mr_sim_flag(mr_sim *sim, mr_sim_violation kind, const char *format, ...)
{
    sim->verdict.of[kind]++;
    if (sim->verdict.total++ > 0)
        return;
    va_list args;
    va_start(args, format);
    (void)vsnprintf(sim->verdict.first, sizeof sim->verdict.first, format, args);
    va_end(args);
}

mr_sim_verdict mr_sim_violations(mr_sim *sim)
{
    mr_sim_lock(sim);
    mr_sim_verdict verdict = sim->verdict;
    mr_sim_unlock(sim);
    return verdict;
}

void mr_sim_clear_violations(mr_sim *sim)
{
    mr_sim_lock(sim);
    sim->verdict = (mr_sim_verdict){0};
    mr_sim_unlock(sim);
}

mr_sim_held mr_sim_leaks(mr_sim *sim)
{
    mr_sim_lock(sim);
    mr_sim_held held = {
        .pages = sim->pages.live,
        .mappings = sim->counters.mappings,
        .reservations = sim->reservation_count,
        .allocations = sim->allocation_count,
        .registrations = sim->counters.registrations,
        .events = sim->events.live,
        .streams = sim->our_streams,
    };
    mr_sim_unlock(sim);
    held.total = held.pages + held.mappings + held.reservations + held.allocations +
                 held.registrations + held.events + held.streams;
    (void)snprintf(held.text, sizeof held.text,
                   "%zu pages, %zu mappings, %zu reservations, %zu allocations, %zu registrations, "
                   "%zu events, %zu streams",
                   held.pages, held.mappings, held.reservations, held.allocations,
                   held.registrations, held.events, held.streams);
    return held;
}

/* ---- Counters, faults and the hook ---- */

mr_sim_counters mr_sim_count(mr_sim *sim)
{
    mr_sim_lock(sim);
    mr_sim_counters counters = sim->counters;
    counters.events = sim->events.live;
    mr_sim_unlock(sim);
    return counters;
}

void mr_sim_reset_peaks(mr_sim *sim)
{
    mr_sim_lock(sim);
    memcpy(sim->counters.peak_physical, sim->counters.physical, sizeof sim->counters.physical);
    mr_sim_unlock(sim);
}

void mr_sim_fail_nth(mr_sim *sim, uint64_t ops, uint64_t nth, moor_status status)
{
    mr_sim_lock(sim);
    sim->fail_nth = (struct mr_sim_fault){ops, nth, status};
    mr_sim_unlock(sim);
}

void mr_sim_fail_all(mr_sim *sim, uint64_t ops, moor_status status)
{
    mr_sim_lock(sim);
    sim->fail_all = (struct mr_sim_fault){ops, 0, status};
    mr_sim_unlock(sim);
}

void mr_sim_set_hook(mr_sim *sim, mr_sim_hook *hook, void *user)
{
    mr_sim_lock(sim);
    sim->hook = hook;
    sim->hook_user = user;
    mr_sim_unlock(sim);
}
