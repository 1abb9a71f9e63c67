#include "support/stand_in_frame.h"

#include <pthread.h>
#include <stdlib.h>

unsigned stand_in_machine;
static _Thread_local unsigned next_timeout_ms;

/* A caller that cannot say that it is waiting shows it by so many queries with no other call. */
#define QUERIES_OF_A_WAIT 100
static _Thread_local unsigned calls_since_query;
static _Thread_local unsigned queries_in_a_row;

static void attach(mr_sim *sim)
{
    stand_in_machine++;
    moorage_driver.sim = sim;
    moorage_driver.calls = 0;
    moorage_driver.shut_down = false;
    stand_in_self.reset();
}

static void set_timeout(unsigned timeout_ms)
{
    next_timeout_ms = timeout_ms;
}

stand_in_driver moorage_driver = {
    .attach = attach, .set_timeout = set_timeout, .vendor = &stand_in_self};

moor_status stand_in_start(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards making the default model */
    mr_sim_options options = {0};
    if (stand_in_self.shape != NULL)
        stand_in_self.shape(&options);
    (void)pthread_mutex_lock(&lock);
    moor_status status = MODEL != NULL ? MOOR_OK : mr_sim_open(&options, &MODEL);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

bool stand_in_count_call(void)
{
    atomic_fetch_add_explicit(&moorage_driver.calls, 1, memory_order_relaxed);
    calls_since_query++;
    return !moorage_driver.shut_down;
}

unsigned stand_in_breach(unsigned result, const char *call, const char *text)
{
    mr_sim_report(MODEL, MR_SIM_RULE, call, text);
    return result;
}

unsigned stand_in_take_timeout(void)
{
    unsigned timeout_ms = next_timeout_ms;
    next_timeout_ms = 0;
    queries_in_a_row = calls_since_query == 1 ? queries_in_a_row + 1 : 0;
    calls_since_query = 0;
    return timeout_ms == 0 && queries_in_a_row == QUERIES_OF_A_WAIT ? 1 : timeout_ms;
}

static bool on_host(mr_pointer_props props)
{
    return props.type == MR_MEMORY_PAGEABLE || props.type == MR_MEMORY_PINNED;
}

mr_route stand_in_route(uintptr_t to, uintptr_t from)
{
    mr_pointer_props target = mr_sim_peek_pointer(MODEL, to).props;
    mr_pointer_props source = mr_sim_peek_pointer(MODEL, from).props;
    if (on_host(target))
        return (mr_route){.direction = MR_TO_HOST};
    if (on_host(source))
        return (mr_route){.direction = MR_TO_DEVICE};
    return (mr_route){MR_DEVICE_TO_DEVICE, target.device, source.device};
}

unsigned stand_in_batch(int device, void *stream, void *const *to, void *const *from,
                        const size_t *sizes, size_t count)
{
    moor_transfer *transfers = malloc(count * sizeof *transfers);
    if (transfers == NULL)
        return stand_in_result(MOOR_ERR_OUT_OF_MEMORY);
    for (size_t i = 0; i < count; i++)
        transfers[i] = (moor_transfer){to[i], from[i], sizes[i]};
    unsigned result =
        FORWARD(copy_many, device, stream, stand_in_route((uintptr_t)to[0], (uintptr_t)from[0]),
                transfers, count);
    free(transfers);
    return result;
}

struct stand_in_object {
    atomic_uint references;
    void (*destroy)(void *);
    void *pointer;
};

stand_in_object *stand_in_object_create(void *pointer, void (*destroy)(void *), unsigned references)
{
    stand_in_object *fresh = malloc(sizeof *fresh);
    if (fresh != NULL) {
        atomic_init(&fresh->references, references);
        fresh->destroy = destroy;
        fresh->pointer = pointer;
    }
    return fresh;
}

void stand_in_object_release(stand_in_object *object, unsigned count)
{
    if (atomic_fetch_sub(&object->references, count) == count) {
        object->destroy(object->pointer);
        free(object);
    }
}

static void release_for_graph(void *object)
{
    stand_in_object_release(object, 1);
}

moor_status stand_in_object_give(stand_in_object *object, int device, void *stream)
{
    object->references++;
    moor_status status = MODEL_OP(watch_graph, device, stream, release_for_graph, object);
    if (status != MOOR_OK)
        object->references--;
    return status;
}
