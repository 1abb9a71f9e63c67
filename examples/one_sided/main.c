/* One process writes into another's memory and reads from it, and both check every byte. The target
 * offers blocks of an RDMA pool. The initiator uses memory from malloc, through the cache.
 *
 *     one_sided_verbs     on the first NIC
 *     one_sided_fabric    on libfabric's tcp provider, over loopback
 *
 * Moorage's part, which is this file, is the same for both. */
#include "../check.h"
#include "link.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE MIB

enum pattern {
    FOR_THE_TARGET = 1,
    FOR_THE_INITIATOR
};

typedef struct side {
    int socket; /* to the other process, for names and keys */
    link_nic *link_nic;
    endpoint *endpoint;
    moor_context *context;
    moor_nic *nic;
} side;

typedef struct offer {
    remote inbox;
    remote outbox;
} offer;

static void tell(const side *me, const void *message, size_t size)
{
    require(send(me->socket, message, size, MSG_NOSIGNAL) == (ssize_t)size, "the peer is gone");
}

static void hear(const side *me, void *message, size_t size)
{
    require(recv(me->socket, message, size, 0) == (ssize_t)size, "the peer is gone");
}

static side open_side(int socket)
{
    side me = {.socket = socket};
    moor_nic_options options = MOOR_NIC_OPTIONS_INIT;
    me.link_nic = link_nic_open(&options);
    check(moor_open(NULL, &me.context));
    check(moor_nic_open(me.context, &options, &me.nic));

    endpoint_name name;
    me.endpoint = endpoint_open(me.link_nic, &name);
    tell(&me, &name, sizeof name);
    hear(&me, &name, sizeof name);
    endpoint_connect(me.endpoint, &name);
    return me;
}

static void close_side(const side *me)
{
    endpoint_close(me->endpoint);
    check(moor_close(me->context)); /* deregisters everything, so it comes before the NIC */
    link_nic_close(me->link_nic);
}

/* ---- The target ---- */

/* The address is not always the pointer: some providers count from the registration's start. */
static remote remote_of(const side *me, const void *block)
{
    moor_key key = MOOR_KEY_INIT;
    check(moor_rdma_key(me->nic, block, SIZE, &key));
    return (remote){key.remote_address, key.remote_key};
}

static void be_target(const side *me)
{
    /* The pool is registered once, and so every block of it has a key at no further cost. */
    moor_pool *pool;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.kind = MOOR_HOST;
    options.device = MOOR_NO_DEVICE;
    options.size = 4 * MIB;
    check(moor_pool_create(me->context, &options, &pool));
    check(moor_rdma_attach(pool, &me->nic, 1, MOOR_ACCESS_READ_WRITE, 0));

    void *inbox, *outbox;
    check(moor_alloc(pool, SIZE, NULL, &inbox));
    check(moor_alloc(pool, SIZE, NULL, &outbox));
    write_pattern(outbox, SIZE, FOR_THE_INITIATOR);
    offer mine = {remote_of(me, inbox), remote_of(me, outbox)};
    tell(me, &mine, sizeof mine);

    char done;
    while (recv(me->socket, &done, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN)
        (void)endpoint_poll(me->endpoint);
    require(has_pattern(inbox, SIZE, FOR_THE_TARGET), "the write brought wrong bytes");
}

/* ---- The initiator ---- */

static void transfer(const side *me, bool write, void *buffer, remote there)
{
    request what = {write, buffer, SIZE, MOOR_KEY_INIT, there};
    uint64_t access = write ? 0 : MOOR_ACCESS_LOCAL_WRITE;
    moor_lease *lease;
    check(moor_rdma_acquire(me->nic, buffer, SIZE, access, &what.local_key, &lease));

    while (!endpoint_post(me->endpoint, &what))
        (void)endpoint_poll(me->endpoint);
    outcome result = NOTHING_YET;
    while (result == NOTHING_YET)
        result = endpoint_poll(me->endpoint);
    require(result == DONE, "the transfer was refused");

    check(moor_rdma_release(lease)); /* only now that the NIC is done with the buffer */
}

static void be_initiator(const side *me)
{
    offer theirs;
    hear(me, &theirs, sizeof theirs);

    void *buffer = checked_calloc(1, SIZE);
    write_pattern(buffer, SIZE, FOR_THE_TARGET);
    transfer(me, true, buffer, theirs.inbox);
    transfer(me, false, buffer, theirs.outbox);
    require(has_pattern(buffer, SIZE, FOR_THE_INITIATOR), "the read brought wrong bytes");
    free(buffer);
    tell(me, "", 1);
}

int main(void)
{
    int sockets[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "cannot make sockets");
    pid_t target = fork();
    require(target >= 0, "cannot fork");
    (void)close(sockets[target != 0]);

    side me = open_side(sockets[target == 0]);
    (target == 0 ? be_target : be_initiator)(&me);
    close_side(&me);
    if (target == 0)
        return EXIT_SUCCESS;

    int status;
    require(waitpid(target, &status, 0) == target && status == 0, "the target failed");
    printf("Wrote %zu bytes and read as many. Every byte is right.\n", SIZE);
    return EXIT_SUCCESS;
}
