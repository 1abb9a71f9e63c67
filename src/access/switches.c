#include "access/switches.h"

#include "base/meta.h"
#include "base/status.h"

#include <assert.h>

typedef struct peering {
    const void *driver;
    int from;
    int owner;
    size_t users;
    struct peering *next;
} peering;

/* Guards the list, and is held across the driver's calls. Taken under a heap lock. */
static mr_mutex peerings_lock;
static peering *peerings;

/* The link to it, which points to NULL if nobody needs it. */
static peering **find(mr_switch_user user, int from)
{
    peering **link = &peerings;
    while (*link != NULL && ((*link)->driver != user.allocator->backend->driver ||
                             (*link)->from != from || (*link)->owner != user.owner))
        link = &(*link)->next;
    return link;
}

static moor_status count_in(mr_switch_user user, int from)
{
    peering **link = find(user, from);
    if (*link == NULL) {
        *link = mr_meta_alloc(sizeof **link);
        if (*link == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        **link = (peering){user.allocator->backend->driver, from, .owner = user.owner};
    }
    (*link)->users++;
    *user.enabled |= (uint64_t)1 << from;
    return MOOR_OK;
}

static void count_out(mr_switch_user user, int from)
{
    peering **link = find(user, from);
    peering *found = *link;
    assert(found != NULL);
    *user.enabled &= ~((uint64_t)1 << from);
    if (--found->users != 0)
        return;
    *link = found->next;
    mr_meta_free(found);
}

static moor_status switch_on(mr_switch_user user, int from)
{
    mr_backend *backend = user.allocator->backend;
    MR_TRY(mr_device_open(&user.allocator->devices[user.owner]));
    MR_TRY(mr_device_open(&user.allocator->devices[from]));
    MR_TRY(count_in(user, from));
    moor_status status = backend->ops->enable_peer(backend, from, user.owner);
    if (status != MOOR_OK)
        count_out(user, from);
    return status;
}

static moor_status switch_off(mr_switch_user user, int from)
{
    mr_backend *backend = user.allocator->backend;
    const peering *found = *find(user, from);
    assert(found != NULL);
    if (found->users == 1)
        MR_TRY(backend->ops->disable_peer(backend, from, user.owner));
    count_out(user, from);
    return MOOR_OK;
}

/* Goes on while it succeeds, and says which devices it has done. */
static moor_status switch_all(mr_switch_user user, uint64_t devices, bool on, uint64_t *done)
{
    for (*done = 0; *done != devices;) {
        int from = (int)mr_lowest_bit(devices & ~*done);
        MR_TRY(on ? switch_on(user, from) : switch_off(user, from));
        *done |= (uint64_t)1 << from;
    }
    return MOOR_OK;
}

moor_status mr_switches_change(mr_switch_user user, uint64_t devices, bool on)
{
    uint64_t done;
    devices &= on ? ~*user.enabled : *user.enabled;
    mr_mutex_lock(&peerings_lock);
    moor_status status = switch_all(user, devices, on, &done);
    if (status != MOOR_OK)
        (void)switch_all(user, done, !on, &done);
    mr_mutex_unlock(&peerings_lock);
    return status;
}

void mr_switches_forget(mr_switch_user user)
{
    if (*user.enabled == 0)
        return;
    mr_mutex_lock(&peerings_lock);
    while (*user.enabled != 0)
        count_out(user, (int)mr_lowest_bit(*user.enabled));
    mr_mutex_unlock(&peerings_lock);
}

void mr_switches_reset_in_child(void)
{
    peerings_lock = (mr_mutex)PTHREAD_MUTEX_INITIALIZER;
    peerings = NULL;
}
