/* A context on real RAM with real NICs, and a peer in the same process that has a context and a
 * NIC of its own. The transport is whichever of the examples' links the program is built with.
 * The teardown expects that nothing stays registered or pinned. */
#ifndef TESTS_TRANSPORT_WIRE_H
#define TESTS_TRANSPORT_WIRE_H

#include "support/scene.h"

#include "base/system.h"
#include "check.h"
#include "one_sided/link.h"

#include <sched.h>
#include <sys/mman.h>

/* The most that one transfer moves. */
#define CHUNK (128 * KIB)

/* One of our NICs, with a connection to the peer. */
typedef struct port {
    link_nic *link_nic;
    moor_nic *nic;
    endpoint *near, *far;
} port;

static port ports[2];
static size_t port_count;

static struct {
    moor_context *context;
    link_nic *link_nic;
    moor_key key;
    _Alignas(4096) char bytes[CHUNK];
} peer;

/* What the kernel has pinned for NICs, beside the peer's bytes. Pages count once for each
 * registration. */
static size_t pinned_for_peer;
static inline size_t pinned(void)
{
    size_t bytes = 0;
    assert_true(mr_system_number("/proc/self", "status", "VmPin:", &bytes));
    return bytes - pinned_for_peer;
}

static inline port *port_with(moor_nic_options options)
{
    assert_true(port_count < MR_COUNT(ports));
    port *self = &ports[port_count++];
    options.struct_size = sizeof options;
    *self = (port){.link_nic = link_nic_open(&options)};
    assert_ok(moor_nic_open(ctx, &options, &self->nic));
    return self;
}
#define PORT(...) port_with((moor_nic_options){__VA_ARGS__})
#define PLAIN_PORT PORT(.flags = 0)

/* An endpoint may pin buffers of its own. */
static inline void hang_up(port *self)
{
    if (self->near == NULL)
        return;
    endpoint_close(self->near);
    endpoint_close(self->far);
    self->near = self->far = NULL;
}

static inline void wire_open(void)
{
    forget_variables();
    ctx = NULL;
    port_count = pinned_for_peer = 0;
    scene_open_named("host");

    moor_nic *nic;
    moor_lease *lease;
    moor_nic_options options = MOOR_NIC_OPTIONS_INIT;
    peer.link_nic = link_nic_open(&options);
    peer.key = (moor_key)MOOR_KEY_INIT;
    assert_ok(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &peer.context));
    assert_ok(moor_nic_open(peer.context, &options, &nic));
    assert_ok(moor_rdma_acquire(nic, peer.bytes, CHUNK, MOOR_ACCESS_READ_WRITE, &peer.key, &lease));
    pinned_for_peer = pinned();
}

/* A NIC cannot be closed while memory is registered with it. */
static inline void wire_close(void)
{
    for (size_t i = 0; i < port_count; i++)
        hang_up(&ports[i]);
    scene_close();
    assert_ok(moor_close(peer.context));
    pinned_for_peer = 0;
    assert_int_equal(pinned(), 0);
    for (size_t i = 0; i < port_count; i++)
        link_nic_close(ports[i].link_nic);
    link_nic_close(peer.link_nic);
}

static inline int wire_set_up(__attribute__((unused)) void **state)
{
    wire_open();
    return 0;
}

static inline int wire_tear_down(__attribute__((unused)) void **state)
{
    wire_close();
    return 0;
}

#define WIRE(test) cmocka_unit_test_setup_teardown(test, wire_set_up, wire_tear_down)

/* ---- Transfers ---- */

/* A refusal breaks the connection, so the next request makes a new one. */
static inline outcome carry_out(port *via, bool from_peer, const request *what)
{
    if (via->near == NULL) {
        endpoint_name near, far;
        via->near = endpoint_open(via->link_nic, &near);
        via->far = endpoint_open(peer.link_nic, &far);
        endpoint_connect(via->near, &far);
        endpoint_connect(via->far, &near);
    }
    endpoint *active = from_peer ? via->far : via->near;
    bool posted = false;
    outcome result = NOTHING_YET;
    while (result == NOTHING_YET) {
        posted = posted || endpoint_post(active, what);
        (void)endpoint_poll(from_peer ? via->near : via->far);
        result = endpoint_poll(active);
        (void)sched_yield();
    }
    if (result == REFUSED)
        hang_up(via);
    return result;
}

static inline remote remote_of(moor_key key)
{
    return (remote){key.remote_address, key.remote_key};
}

/* Never the same twice, so that old bytes cannot pass for new ones. */
static inline uint64_t fresh_seed(void)
{
    static uint64_t last;
    return ++last;
}

typedef enum fate {
    ARRIVED,
    LOST, /* the NIC reported success, yet the bytes are not there */
    DENIED
} fate;

static inline fate fate_of(port *via, bool from_peer, request what, void *source, void *destination)
{
    uint64_t seed = fresh_seed();
    assert_true(what.length <= CHUNK);
    write_pattern(source, what.length, seed);
    if (carry_out(via, from_peer, &what) == DONE)
        return has_pattern(destination, what.length, seed) ? ARRIVED : LOST;
    assert_false(has_pattern(destination, 8, seed));
    return DENIED;
}

/* In each of these, `key` is supposed to name the `length` bytes at `ours`. */
static inline fate peer_writes(port *via, moor_key key, void *ours, size_t length)
{
    request what = {true, peer.bytes, length, peer.key, remote_of(key)};
    return fate_of(via, true, what, peer.bytes, ours);
}

static inline fate peer_reads(port *via, moor_key key, void *ours, size_t length)
{
    request what = {false, peer.bytes, length, peer.key, remote_of(key)};
    return fate_of(via, true, what, ours, peer.bytes);
}

static inline fate we_write(port *via, moor_key key, void *ours, size_t length)
{
    request what = {true, ours, length, key, remote_of(peer.key)};
    return fate_of(via, false, what, ours, peer.bytes);
}

static inline fate we_read(port *via, moor_key key, void *ours, size_t length)
{
    request what = {false, ours, length, key, remote_of(peer.key)};
    return fate_of(via, false, what, peer.bytes, ours);
}

#define assert_key_works(via, key, ours, length)                                                   \
    do {                                                                                           \
        moor_key key_ = (key);                                                                     \
        assert_int_equal(peer_writes(via, key_, ours, length), ARRIVED);                           \
        assert_int_equal(peer_reads(via, key_, ours, length), ARRIVED);                            \
        assert_int_equal(we_write(via, key_, ours, length), ARRIVED);                              \
        assert_int_equal(we_read(via, key_, ours, length), ARRIVED);                               \
    } while (0)

/* ---- Memory and keys ---- */

static inline moor_pool *host_pool(size_t size)
{
    return pool_with(
        (moor_pool_options){.kind = MOOR_HOST, .device = MOOR_NO_DEVICE, .size = size});
}

static inline moor_status attach(moor_pool *pool, uint64_t access, uint64_t flags)
{
    moor_nic *nics[] = {ports[0].nic, ports[1].nic};
    return moor_rdma_attach(pool, nics, port_count, access, flags);
}

static inline moor_key key_of(port *on, const void *pointer, size_t length)
{
    moor_key key = MOOR_KEY_INIT;
    assert_ok(moor_rdma_key(on->nic, pointer, length, &key));
    return key;
}

typedef struct held {
    moor_key key;
    moor_lease *lease;
} held;

static inline held hold_for(port *on, const void *pointer, size_t length, uint64_t access)
{
    held made = {.key = MOOR_KEY_INIT};
    assert_ok(moor_rdma_acquire(on->nic, pointer, length, access, &made.key, &made.lease));
    return made;
}

#define hold(on, pointer, length) hold_for(on, pointer, length, MOOR_ACCESS_READ_WRITE)
#define let_go(made) assert_ok(moor_rdma_release((made).lease))

static inline moor_nic_stats stats_on(port *on)
{
    moor_nic_stats stats = MOOR_NIC_STATS_INIT;
    assert_ok(moor_nic_get_stats(on->nic, &stats));
    return stats;
}

/* New pages, in place of whatever is at `address` unless that is NULL. */
static inline char *map_at(void *address, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != NULL ? MAP_FIXED : 0);
    char *memory = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    assert_true(memory != MAP_FAILED);
    return memory;
}

#define unmap(memory, size) assert_int_equal(munmap(memory, size), 0)

#endif
