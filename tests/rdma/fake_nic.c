#include "rdma/fake_nic.h"

#include "base/util.h"
#include "support/test.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_there(const fake_nic *own, const moor_registration *made)
{
    uintptr_t base = (uintptr_t)made->base;
    uintptr_t page = mr_align_down(base, (size_t)getpagesize());
    if (base < MR_SIM_ADDRESS_LOW)
        return msync((void *)page, base + made->size - page, MS_ASYNC) == 0;
    for (size_t at = 0; at < made->size; at += MR_SIM_GRANULARITY) {
        if (!mr_sim_may_use(own->sim, made->device, base + at))
            return false;
    }
    return mr_sim_may_use(own->sim, made->device, base + made->size - 1);
}

/* New memory comes to an address only through one of these. */
static void look_at_all(void *user, mr_sim_op op, int device)
{
    (void)device;
    fake_nic *own = user;
    if (op != MR_SIM_OP_MAP && op != MR_SIM_OP_ALLOC && op != MR_SIM_OP_PAGE_RELEASE)
        return;
    (void)pthread_mutex_lock(&own->lock);
    for (const fake_nic_slot *slot = own->slots; slot < own->slots + own->used; slot++)
        own->stale += slot->live && !is_there(own, &slot->made);
    (void)pthread_mutex_unlock(&own->lock);
}

static int admit(fake_nic *own, moor_registration *registration)
{
    fake_nic_slot *slot = own->slots;
    if (++own->calls == own->failing_call)
        return own->failure;
    if ((own->most_count != 0 && own->count == own->most_count) || own->count == FAKE_NIC_SLOTS ||
        (own->most_bytes != 0 && registration->size > own->most_bytes - own->bytes))
        return ENOMEM;
    if (!is_there(own, registration))
        return EFAULT;
    while (slot->live)
        slot++;
    registration->handle = slot;
    registration->local_key = own->calls;
    registration->remote_key = ~(uint64_t)own->calls;
    if (own->offsets)
        registration->remote_address = 0;
    *slot = (fake_nic_slot){*registration, true};
    own->used = mr_max(own->used, (size_t)(slot - own->slots) + 1);
    own->count++;
    own->bytes += registration->size;
    return 0;
}

static int enter(void *user, moor_registration *registration)
{
    fake_nic *own = user;
    (void)pthread_mutex_lock(&own->lock);
    int code = admit(own, registration);
    (void)pthread_mutex_unlock(&own->lock);
    return code;
}

static int leave(void *user, const moor_registration *registration)
{
    fake_nic *own = user;
    fake_nic_slot *slot = registration->handle;
    (void)pthread_mutex_lock(&own->lock);
    own->stale += !slot->live || slot->made.remote_key != registration->remote_key ||
                  slot->made.size != registration->size || !is_there(own, registration);
    slot->live = false;
    own->count--;
    own->bytes -= registration->size;
    (void)pthread_mutex_unlock(&own->lock);
    return 0;
}

void fake_nic_open(fake_nic *own, moor_context *context, mr_sim *sim, moor_nic_options options)
{
    options.struct_size = sizeof options;
    options.register_memory = enter;
    options.deregister_memory = leave;
    options.user = own;
    own->sim = sim;
    assert_int_equal(pthread_mutex_init(&own->lock, NULL), 0);
    mr_sim_set_hook(sim, look_at_all, own);
    assert_ok(moor_nic_open(context, &options, &own->nic));
}

bool fake_nic_serves(fake_nic *own, const moor_key *key, const void *pointer, size_t length,
                     uint64_t access)
{
    const fake_nic_slot *slot = key->handle;
    (void)pthread_mutex_lock(&own->lock);
    bool ours = slot >= own->slots && slot < own->slots + FAKE_NIC_SLOTS && slot->live;
    moor_registration made = ours ? slot->made : (moor_registration){0};
    (void)pthread_mutex_unlock(&own->lock);
    size_t offset = (uintptr_t)pointer - (uintptr_t)made.base;
    return ours && made.local_key == key->local_key && made.remote_key == key->remote_key &&
           (made.access & access) == access && offset < made.size &&
           key->length == made.size - offset && length <= key->length &&
           key->remote_address == made.remote_address + offset;
}

void fake_nic_finish(fake_nic *own)
{
    size_t count = own->count;
    size_t stale = own->stale;
    memset(own, 0, sizeof *own);
    assert_int_equal(count, 0);
    assert_int_equal(stale, 0);
}
