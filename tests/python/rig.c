/* The device model behind the stand-in for libcuda.so.1, for Python to drive through ctypes. */
#include "support/stand_in.h"

#include <dlfcn.h>
#include <semaphore.h>

/* Exported, with the prototype that the compiler asks for. */
#define FOR_PYTHON(declaration)                                                                    \
    MOOR_API declaration;                                                                          \
    declaration

static stand_in_driver *controls;
static mr_sim *sim;

FOR_PYTHON(int rig_start(const char *stand_in))
{
    void *library = dlopen(stand_in, RTLD_NOW | RTLD_NODELETE);
    controls = library != NULL ? dlsym(library, STAND_IN_SYMBOL) : NULL;
    if (controls == NULL || mr_sim_open(NULL, &sim) != MOOR_OK)
        return -1;
    controls->attach(sim);
    return 0;
}

FOR_PYTHON(size_t rig_driver_calls(void))
{
    return controls->calls;
}

FOR_PYTHON(size_t rig_held(void))
{
    return mr_sim_leaks(sim).total;
}

FOR_PYTHON(size_t rig_registered(void))
{
    return mr_sim_count(sim).registered;
}

/* A bit for each device that has a context. */
FOR_PYTHON(int rig_opened(void))
{
    return (int)mr_sim_count(sim).opened;
}

FOR_PYTHON(int rig_finish_work(void))
{
    return (int)mr_sim_sync_all(sim);
}

/* The first violation since the last call, or "". */
FOR_PYTHON(const char *rig_verdict(void))
{
    static mr_sim_verdict verdict;
    (void)mr_sim_sync_all(sim);
    verdict = mr_sim_violations(sim);
    mr_sim_clear_violations(sim);
    return verdict.first;
}

FOR_PYTHON(void rig_refuse_pinning(int refuse))
{
    mr_sim_fail_all(sim, refuse ? MR_SIM_ONLY(MR_SIM_OP_HOST_REGISTER) : 0, MOOR_ERR_OUT_OF_MEMORY);
}

FOR_PYTHON(void *rig_stream_create(void))
{
    void *stream = NULL;
    (void)mr_sim_stream_create(sim, 0, &stream);
    return stream;
}

FOR_PYTHON(int rig_stream_destroy(void *stream))
{
    return (int)mr_sim_stream_destroy(sim, 0, stream);
}

FOR_PYTHON(int rig_write(int device, void *stream, size_t address, size_t size, int tag))
{
    return (int)mr_sim_write(sim, device, stream, address, size, (uint64_t)tag);
}

FOR_PYTHON(int rig_check(int device, void *stream, size_t address, size_t size, int tag))
{
    return (int)mr_sim_check(sim, device, stream, address, size, (uint64_t)tag);
}

FOR_PYTHON(int rig_may_use(int device, size_t address))
{
    return mr_sim_may_use(sim, device, address);
}

/* The next driver call stays in the driver until another thread calls rig_let_go. */
static atomic_bool armed;
static sem_t entered, released;

static void hold_one_call(void *user, mr_sim_op op, int device)
{
    (void)user;
    (void)op;
    (void)device;
    if (atomic_exchange(&armed, false)) {
        (void)sem_post(&entered);
        (void)sem_wait(&released);
    }
}

FOR_PYTHON(void rig_hold_next_call(void))
{
    (void)sem_init(&entered, 0, 0);
    (void)sem_init(&released, 0, 0);
    atomic_store(&armed, true);
    mr_sim_set_hook(sim, hold_one_call, NULL);
}

FOR_PYTHON(void rig_await_held_call(void))
{
    (void)sem_wait(&entered);
}

FOR_PYTHON(void rig_let_go(void))
{
    (void)sem_post(&released);
}
