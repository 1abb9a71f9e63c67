/* One backend with device 0 open, for tests of the contract. With the argument "host" a program
 * runs on real RAM, and otherwise on a rig. */
#ifndef TESTS_BACKEND_SUBJECT_H
#define TESTS_BACKEND_SUBJECT_H

#include "backend/calls.h"

#include <sys/mman.h>

static bool on_host;
static test_rig rig;
static mr_backend *backend;
static mr_sim *sim; /* NULL on host */

static inline void subject_close(void)
{
    if (rig.sim != NULL)
        rig_finish(&rig);
    else if (backend != NULL)
        backend->ops->close(backend);
    backend = NULL;
}

/* Replaces the present one. */
static inline void subject_open(mr_sim_options options)
{
    subject_close();
    if (on_host) {
        assert_ok(mr_backend_open("host", &backend));
    } else {
        rig = rig_open(&options);
        backend = rig.backend;
        sim = rig.sim;
    }
    open_device(backend, 0);
}

static inline void expect_violation(mr_sim_violation kind)
{
    mr_sim_verdict verdict = mr_sim_violations(sim);
    if (verdict.total != 1 || verdict.of[kind] != 1)
        fail_msg("%d violations, not one of kind %d; the first: %s", (int)verdict.total, (int)kind,
                 verdict.first);
    mr_sim_clear_violations(sim);
}

/* `file` may be -1. */
static inline uintptr_t map_host(size_t size, int protection, int flags, int file)
{
    void *memory = mmap(NULL, size, protection, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return (uintptr_t)memory;
}

static inline void pin(uintptr_t address, size_t size)
{
    assert_ok(OP(backend, host_register, 0, address, size, false));
}

static inline void unpin(uintptr_t address, size_t size)
{
    assert_ok(OP(backend, host_unregister, 0, address, size));
}

static inline uintptr_t alias_on(int device, uintptr_t address)
{
    uintptr_t alias = 0;
    assert_ok(OP(backend, host_alias, device, address, &alias));
    return alias;
}

#endif
