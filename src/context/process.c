/* What the whole process has one of: the default context, and the handling of fork. */
#include "context/context.h"

#include "access/switches.h"
#include "base/args.h"
#include "base/cow.h"
#include "copy/side.h"
#include "rdma/monitor.h"
#include "record/flight.h"

#include <moorage/client.h>

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

/* Guards the opening of the default context, which is read without it. Outermost. */
static mr_mutex default_lock;
static moor_context *default_context;

/* Guards the list, and is held across a fork. */
static mr_mutex contexts_lock;
static moor_context *contexts;

static bool blind_to_forks;

/* Until then, a copy need not take the lock of the list. */
static bool ever_slept;

static void before_fork(void)
{
    mr_mutex_lock(&contexts_lock);
    for (moor_context *context = contexts; context != NULL; context = context->next) {
        mr_broker_before_fork(&context->broker);
        mr_mirrors_before_fork(&context->imports.mirrors);
    }
    mr_monitor_before_fork();
    mr_cow_before_fork();
}

static void in_parent(void)
{
    mr_cow_after_fork(false);
    mr_monitor_after_fork(false);
    for (moor_context *context = contexts; context != NULL; context = context->next) {
        mr_mirrors_after_fork(&context->imports.mirrors, false);
        mr_broker_after_fork(&context->broker, false);
    }
    mr_mutex_unlock(&contexts_lock);
}

/* No lock of a pool is taken for a fork, since some are held across driver calls that last for
 * seconds. So the child's copy may be in any state, and all that it may do is refuse. */
static void in_child(void)
{
    mr_cow_after_fork(true);
    mr_monitor_after_fork(true);
    for (moor_context *context = contexts; context != NULL; context = context->next) {
        mr_allocator_disable_in_child(&context->allocator);
        mr_mirrors_after_fork(&context->imports.mirrors, true);
        mr_broker_after_fork(&context->broker, true);
    }
    mr_pins_reset_in_child();
    mr_switches_reset_in_child();
    mr_top_reset_in_child();
    mr_flight_reset_in_child();
    default_lock = (mr_mutex)PTHREAD_MUTEX_INITIALIZER;
    mr_mutex_unlock(&contexts_lock);
}

/* At load, so that in a child this comes before the application's handlers, which may free. */
__attribute__((constructor)) static void watch_forks(void)
{
    blind_to_forks = pthread_atfork(before_fork, in_parent, in_child) != 0;
}

/* Drivers and Python keep pointers to our code, so it must outlive a dlclose. The shared library is
 * linked that way, but a plug-in that contains the static one may not be. */
static void stay_loaded(void)
{
    Dl_info info;
    struct link_map *object;
    if (dladdr1(&blind_to_forks, &info, (void **)&object, RTLD_DL_LINKMAP) != 0 &&
        *object->l_name != '\0')
        (void)dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

moor_status mr_process_ready(void)
{
    stay_loaded();
    if (blind_to_forks)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "pthread_atfork failed when the library was loaded");
    return MOOR_OK;
}

void mr_process_list(moor_context *context)
{
    mr_mutex_lock(&contexts_lock);
    context->next = contexts;
    contexts = context;
    mr_mutex_unlock(&contexts_lock);
}

void mr_process_unlist(moor_context *context)
{
    mr_mutex_lock(&contexts_lock);
    moor_context **link = &contexts;
    while (*link != context)
        link = &(*link)->next;
    *link = context->next;
    mr_mutex_unlock(&contexts_lock);
}

void mr_process_note_sleep(void)
{
    MR_STORE(ever_slept, true);
}

static moor_status check_awake(const mr_tracker *tracker, const moor_transfer *transfers,
                               size_t count)
{
    for (const moor_transfer *each = transfers; each != transfers + count; each++) {
        if (each->size == 0)
            continue;
        MR_TRY(mr_region_check_awake(mr_tracker_region_at(tracker, (uintptr_t)each->to, 0)));
        MR_TRY(mr_region_check_awake(mr_tracker_region_at(tracker, (uintptr_t)each->from, 0)));
    }
    return MOOR_OK;
}

moor_status mr_process_check_awake(const moor_context *asking, const moor_transfer *transfers,
                                   size_t count)
{
    moor_status status = MOOR_OK;
    if (!MR_LOAD(ever_slept) || count == 0)
        return status;
    mr_mutex_lock(&contexts_lock);
    for (moor_context *other = contexts; other != NULL && status == MOOR_OK; other = other->next) {
        if (other != asking)
            status = check_awake(&other->allocator.tracker, transfers, count);
    }
    mr_mutex_unlock(&contexts_lock);
    return status;
}

static moor_status open_default(void)
{
    moor_context *context;
    if (default_context != NULL)
        return MOOR_OK;
    MR_TRY(moor_open(NULL, &context));
    context->is_default = true;
    MR_STORE(default_context, context);
    return MOOR_OK;
}

moor_status moor_context_default(moor_context **context)
{
    MR_REQUIRE(context);
    if (MR_LOAD(default_context) == NULL) {
        mr_mutex_lock(&default_lock);
        moor_status status = open_default();
        mr_mutex_unlock(&default_lock);
        MR_TRY(status);
    }
    *context = MR_LOAD(default_context);
    return MOOR_OK;
}
