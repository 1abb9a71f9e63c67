/* The public calls on clients. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"
#include "record/record.h"
#include "residency/tags.h"

#include <moorage/client.h>

#include <string.h>

/* A line to itself, since each device is mostly served by a thread of its own. */
typedef struct {
    _Alignas(MR_CACHE_LINE) size_t bytes;
    size_t peak;
} tally;

struct moor_client {
    mr_allocator *allocator;
    moor_client *next;
    bool has_update;               /* claimed by the one call that may set these: */
    moor_client_update_fn *update; /* set last */
    void *user;
    bool updates_unasked;
    unsigned places; /* the devices, and MOOR_NO_DEVICE */
    char name[MOOR_NAME_SIZE];
    tally tallies[]; /* by place, MOOR_NO_DEVICE first, then by kind */
};

static moor_status find_or_add(moor_context *context, const char *name, moor_client **found)
{
    moor_client **link = &context->clients;
    while (*link != NULL && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    if (*link == NULL) {
        unsigned places = (unsigned)context->allocator.backend->device_count + 1;
        moor_client *client = mr_meta_alloc(sizeof *client + sizeof(tally) * places * MR_KINDS);
        if (client == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        client->allocator = &context->allocator;
        client->places = places;
        memcpy(client->name, name, strlen(name) + 1);
        MR_STORE(*link, client);
    }
    *found = *link;
    return MOOR_OK;
}

moor_status moor_client_get(moor_context *context, const char *name, moor_client **client)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(name);
    MR_REQUIRE(client);
    if (name[0] == '\0' || strnlen(name, MOOR_NAME_SIZE) == MOOR_NAME_SIZE)
        return mr_fail(MOOR_ERR_INVALID, "a client's name has 1 to %d bytes", MOOR_NAME_SIZE - 1);
    mr_mutex_lock(&context->clients_lock);
    moor_status status = find_or_add(context, name, client);
    mr_mutex_unlock(&context->clients_lock);
    return status;
}

static MR_NOINLINE moor_status refuse_count(const moor_client *client, moor_kind kind, int device,
                                            ptrdiff_t bytes)
{
    mr_device *checked;
    if (bytes < 0)
        MR_SKIP_FORKED(client->allocator);
    MR_REFUSE_FORKED(client->allocator);
    MR_TRY(mr_allocator_place(client->allocator, kind, device, &checked));
    return mr_fail(MOOR_ERR_INVALID, "%td bytes would take client %s's %s memory %s", bytes,
                   client->name, mr_kind_name(kind), bytes < 0 ? "below zero" : "out of range");
}

static void raise_peak(tally *use, size_t bytes)
{
    size_t peak = __atomic_load_n(&use->peak, __ATOMIC_RELAXED);
    while (peak < bytes && !__atomic_compare_exchange_n(&use->peak, &peak, bytes, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

moor_status moor_client_count(moor_client *client, moor_kind kind, int device, ptrdiff_t bytes)
{
    MR_REQUIRE(client);
    unsigned place = (unsigned)device + 1;
    if (MR_UNLIKELY((unsigned)kind >= MR_KINDS || place >= client->places ||
                    (client->allocator->backend->kinds & MR_KIND_BIT(kind)) == 0 ||
                    (place == 0 && !mr_kind_needs_no_device(kind)) || client->allocator->forked))
        return refuse_count(client, kind, device, bytes);
    tally *use = &client->tallies[place * MR_KINDS + kind];
    size_t before = __atomic_load_n(&use->bytes, __ATOMIC_RELAXED);
    size_t after;
    do {
        after = before + (size_t)bytes;
        if (MR_UNLIKELY(after > PTRDIFF_MAX))
            return refuse_count(client, kind, device, bytes);
    } while (!__atomic_compare_exchange_n(&use->bytes, &before, after, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    raise_peak(use, after);
    return MOOR_OK;
}

/* An id is the address under which the memory is recorded. No real address is this high. */
#define FIRST_FOREIGN ((uint64_t)1 << 60)

static moor_status check_foreign(size_t size)
{
    if (size == 0 || size > MR_MAX_REQUEST)
        return mr_fail(MOOR_ERR_INVALID, "foreign memory cannot have %zu bytes", size);
    return MOOR_OK;
}

moor_status moor_client_add_foreign(moor_client *client, int device, size_t size, uint64_t *id)
{
    static uint64_t bytes_ever_added;
    MR_REQUIRE(client);
    MR_REQUIRE(id);
    MR_TRY(check_foreign(size));
    MR_TRY(moor_client_count(client, MOOR_DEVICE, device, (ptrdiff_t)size));
    *id = FIRST_FOREIGN | __atomic_fetch_add(&bytes_ever_added, size, __ATOMIC_RELAXED);
    mr_record_foreign(client->allocator, MR_RECORD_ALLOCATE, device, *id, size);
    /* The process may have no pool. */
    mr_context_note_pool(MR_CONTAINER(client->allocator, moor_context, allocator), MOOR_DEVICE);
    return MOOR_OK;
}

moor_status moor_client_remove_foreign(moor_client *client, int device, size_t size, uint64_t id)
{
    MR_REQUIRE(client);
    MR_SKIP_FORKED(client->allocator);
    MR_TRY(check_foreign(size));
    if ((id & FIRST_FOREIGN) == 0)
        return mr_fail(MOOR_ERR_INVALID, "the id is not from moor_client_add_foreign");
    MR_TRY(moor_client_count(client, MOOR_DEVICE, device, -(ptrdiff_t)size));
    mr_record_foreign(client->allocator, MR_RECORD_FREE, device, id, size);
    return MOOR_OK;
}

moor_status moor_client_fail_foreign(moor_client *client, int device, size_t size)
{
    MR_REQUIRE(client);
    MR_TRY(check_foreign(size));
    /* This checks the device. */
    MR_TRY(moor_client_count(client, MOOR_DEVICE, device, 0));
    mr_record_foreign(client->allocator, MR_RECORD_FAILURE, device, 0, size);
    return MOOR_OK;
}

moor_status moor_pool_protect(moor_pool *pool)
{
    MR_REQUIRE_POOL(pool);
    MR_REFUSE_FORKED(mr_pool_allocator(pool));
    return mr_pool_protect(pool);
}

moor_status moor_client_on_walk(moor_client *client, moor_client_update_fn *update, void *user)
{
    MR_REQUIRE(client);
    MR_REFUSE_FORKED(client->allocator);
    MR_REQUIRE(update);
    if (__atomic_exchange_n(&client->has_update, true, __ATOMIC_RELAXED))
        return mr_fail(MOOR_ERR_BUSY, "client %s has its callback already", client->name);
    client->user = user;
    MR_STORE(client->update, update);
    return MOOR_OK;
}

moor_status moor_client_allow_background(moor_client *client)
{
    MR_REQUIRE(client);
    MR_REFUSE_FORKED(client->allocator);
    MR_STORE(client->updates_unasked, true);
    return MOOR_OK;
}

static bool visit_tallies(const moor_client *client, bool unasked, moor_client_fn *visit,
                          void *user)
{
    moor_client_update_fn *update = MR_LOAD(client->update);
    if (update != NULL && (!unasked || MR_LOAD(client->updates_unasked)))
        update(client->user);
    for (unsigned i = 0; i < client->places * MR_KINDS; i++) {
        size_t bytes = MR_LOAD(client->tallies[i].bytes);
        moor_client_use use = {.struct_size = sizeof use,
                               .name = client->name,
                               .kind = (moor_kind)(i % MR_KINDS),
                               .device = (int)(i / MR_KINDS) - 1,
                               .bytes = bytes,
                               .peak = mr_max(bytes, MR_LOAD(client->tallies[i].peak))};
        if (use.peak != 0 && visit(user, &use) != 0)
            return false;
    }
    return true;
}

void mr_context_walk_clients(moor_context *context, bool unasked, moor_client_fn *visit, void *user)
{
    const moor_client *client = MR_LOAD(context->clients);
    while (client != NULL && visit_tallies(client, unasked, visit, user))
        client = MR_LOAD(client->next);
}

moor_status moor_client_walk(moor_context *context, moor_client_fn *visit, void *user)
{
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(visit);
    mr_context_walk_clients(context, false, visit, user);
    return MOOR_OK;
}

void mr_context_forget_clients(moor_context *context)
{
    while (context->clients != NULL) {
        moor_client *client = context->clients;
        context->clients = client->next;
        mr_meta_free(client);
    }
}
