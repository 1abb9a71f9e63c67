/* A broker with clients that misbehave, and an importer with an exporter that does. */
#include "sharing.h"

#include "context/context.h"
#include "share/wire.h"

#include <fcntl.h>
#include <sys/mman.h>

#define SIZE 1000
#define NOBODY 65534

static union {
    moor_ticket bytes;
    mr_ticket fields;
} ticket;
static size_t descriptors_before;

static int set_up(void **state)
{
    (void)state;
    descriptors_before = descriptors();
    scene_open_named("host");
    ticket.bytes = ticket_for(take(default_pool(MOOR_DEVICE, 0), SIZE));
    return 0;
}

static int tear_down(void **state)
{
    scene_tear_down(state);
    assert_int_equal(descriptors(), descriptors_before);
    return 0;
}

static int connected(void)
{
    struct sockaddr_un address;
    socklen_t length = mr_wire_address(ticket.fields.broker, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    must(connect(fd, (struct sockaddr *)&address, length) == 0);
    return fd;
}

static mr_wire_request good_request(void)
{
    return (mr_wire_request){MR_WIRE_HEAD, ticket.fields, .most = UINT32_MAX};
}

/* The reply, which is all zero if the broker hangs up. Its descriptors are closed. */
static mr_wire_reply reply_to(const void *request, size_t size)
{
    mr_wire_reply reply = {0};
    int fd = connected();
    (void)send(fd, request, size, MSG_NOSIGNAL);
    (void)recv(fd, &reply, sizeof reply, 0);
    must(close(fd) == 0);
    return reply;
}

static void assert_still_serving(void)
{
    assert_ok(moor_unimport(ctx, imported(ctx, &ticket.bytes, SIZE)));
}

TEST(requests_of_any_other_length_or_version_are_refused)
{
    mr_wire_request requests[2] = {good_request()};
    for (size_t size = 1; size <= sizeof requests; size++) {
        mr_wire_reply reply = reply_to(requests, size);
        assert_int_equal(reply.head.version, MR_WIRE_VERSION);
        assert_int_equal(reply.status == MOOR_OK, size == sizeof *requests);
        assert_int_equal(reply.count, size == sizeof *requests);
    }
    requests[0].head.version++;
    assert_int_equal(reply_to(requests, sizeof *requests).status, MOOR_ERR_UNSUPPORTED);
    requests[0] = good_request();
    requests[0].first = UINT32_MAX;
    assert_int_equal(reply_to(requests, sizeof *requests).count, 0);
    ticket.fields.head.version++;
    assert_refused(ctx, &ticket, MOOR_ERR_UNSUPPORTED, "the ticket has version 4");
}

TEST(only_a_blocks_own_secret_opens_it)
{
    char *plain = take(default_pool(MOOR_DEVICE, 0), SIZE);
    for (unsigned bit = 0; bit < 128; bit++) {
        mr_ticket wrong = ticket.fields;
        wrong.secret[bit / 64] ^= (uint64_t)1 << bit % 64;
        assert_refused(ctx, &wrong, MOOR_ERR_UNKNOWN_POINTER, "freed");
    }
    mr_ticket wrong = ticket.fields;
    wrong.depth = UINT32_MAX;
    assert_refused(ctx, &wrong, MOOR_ERR_UNKNOWN_POINTER, "freed");
    wrong.depth = 0;
    wrong.base = (uintptr_t)plain;
    assert_refused(ctx, &wrong, MOOR_ERR_UNKNOWN_POINTER, "freed");
    wrong.secret[0] = wrong.secret[1] = 0;
    assert_refused(ctx, &wrong, MOOR_ERR_UNKNOWN_POINTER, "freed");
    assert_still_serving();
}

TEST(silent_deaf_and_hasty_clients_hold_nobody_up)
{
    mr_wire_request request = good_request();
    mr_parcel gift = {.fd_count = 2, .fds = {STDOUT_FILENO, STDOUT_FILENO}};
    int clients[4 * MR_BROKER_CLIENTS];
    char byte;
    for (size_t i = 0; i < MR_COUNT(clients); i++) {
        int hasty = connected();
        (void)send(hasty, &request, i % 2 * sizeof request, MSG_NOSIGNAL);
        assert_int_equal(close(hasty), 0);
        clients[i] = connected();
        if (i % 4 == 1)
            (void)send(clients[i], &request, sizeof request, MSG_NOSIGNAL);
        if (i % 4 == 2)
            (void)mr_parcel_send(clients[i], &gift);
    }
    assert_still_serving();
    assert_int_equal(recv(clients[0], &byte, 1, MSG_DONTWAIT), 0);
    scene_close();
    for (size_t i = 0; i < MR_COUNT(clients); i++)
        assert_int_equal(close(clients[i]), 0);
}

static size_t expected_descriptors;

static void find_no_broker(void)
{
    void *view;
    must(descriptors() == expected_descriptors);
    must_give(moor_export(ctx, (void *)ticket.fields.base, &ticket.bytes), MOOR_ERR_FORKED);
    must_give(moor_import(ctx, &ticket.bytes, 0, &view, NULL), MOOR_ERR_FORKED);
    must_do(moor_unimport(ctx, ELSEWHERE));
    must_do(moor_close(ctx));
}

TEST(a_child_inherits_no_socket_of_the_brokers)
{
    int silent = connected();
    /* The broker has accepted the first client by the time that it answers a second. That gets no
     * page, whose descriptor could be on its way at the fork. */
    assert_int_equal(reply_to("", 1).status, MOOR_ERR_INVALID);
    expected_descriptors = descriptors_before + 3; /* that client, and the backend's file twice */
    assert_int_equal(child_finish(child_start(find_no_broker)), 0);
    assert_int_equal(close(silent), 0);
    assert_still_serving();
}

static void ask_as_another_user(void)
{
    mr_wire_request request = good_request();
    moor_context *own;
    void *view;
    must(setuid(NOBODY) == 0);
    must(reply_to(&request, sizeof request).head.magic == 0);
    must_do(moor_open(&(moor_options){sizeof(moor_options), .backend = "host"}, &own));
    must_give(moor_import(own, &ticket.bytes, 0, &view, NULL), MOOR_ERR_INVALID);
    must(strstr(moor_error_message(), "another user") != NULL);
}

static void become_another_user(void)
{
    _exit(setuid(NOBODY) != 0);
}

TEST(each_side_refuses_another_user)
{
    assert_still_serving();
    if (geteuid() == NOBODY || child_finish(child_start(become_another_user)) != 0)
        skip();
    assert_int_equal(child_finish(child_start(ask_as_another_user)), 0);
}

/* ---- A false exporter ---- */

static struct {
    int listener;
    int file;
    mr_parcel parcel;
    bool locks;
    size_t length; /* of a reply that is cut short */
} fake;

static void *pretend(void *unused)
{
    for (int fd; (fd = accept(fake.listener, NULL, NULL)) >= 0; must(close(fd) == 0)) {
        mr_wire_request request;
        mr_parcel parcel = fake.parcel;
        must(recv(fd, &request, sizeof request, 0) == sizeof request);
        if (request.most == 0) {
            parcel.reply.count = 0;
            parcel.fd_count = parcel.reply.locked = fake.locks;
        }
        must(fake.length != 0 ? send(fd, &parcel.reply, fake.length, 0) > 0
                              : mr_parcel_send(fd, &parcel));
    }
    return unused;
}

/* Spoils the reply in one way, and says what comes of that. */
static moor_status spoil(int way)
{
    mr_wire_reply *reply = &fake.parcel.reply;
    switch (way) {
    case 0:
        return MOOR_OK;
    case 1:
        reply->head.version++;
        return MOOR_ERR_UNSUPPORTED;
    case 2:
        reply->pages[1].offset = 2 * PAGE;
        return MOOR_ERR_DRIVER;
    case 3:
        memset(reply->message, 'x', sizeof reply->message);
        return reply->status = MOOR_ERR_DRIVER;
    case 4:
        reply->status = UINT32_MAX;
        break;
    case 5:
        fake.length = sizeof *reply - 1;
        break;
    case 6:
        reply->count = UINT32_MAX;
        break;
    case 7:
        fake.parcel.fd_count = 1;
        break;
    case 8:
        fake.parcel.fd_count = reply->count = 0;
        break;
    case 9:
        reply->layout.offset = UINT64_MAX;
        break;
    case 10:
        reply->layout.size = 2 * PAGE;
        break;
    case 11:
        reply->layout.way = 0;
        break;
    case 12:
        reply->pages[1].size = 2 * PAGE;
        break;
    case 13:
        fake.locks = false;
        break;
    default:
        reply->pages[1].size = 0;
    }
    return MOOR_ERR_INVALID;
}

static moor_status import_from_fake(void)
{
    struct sockaddr_un address;
    pthread_t thread;
    void *view = NULL;
    assert_ok(mr_wire_random(ticket.fields.broker));
    socklen_t length = mr_wire_address(ticket.fields.broker, &address);
    fake.listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    assert_int_equal(bind(fake.listener, (struct sockaddr *)&address, length), 0);
    assert_int_equal(listen(fake.listener, 4), 0);
    assert_int_equal(pthread_create(&thread, NULL, pretend, NULL), 0);
    moor_status status = moor_import(ctx, &ticket.bytes, 0, &view, NULL);
    assert_int_equal(shutdown(fake.listener, SHUT_RDWR), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_int_equal(close(fake.listener), 0);
    assert_ok(moor_unimport(ctx, view));
    return status;
}

TEST(a_malformed_reply_is_an_error)
{
    fake.file = memfd_create("pages", MFD_ALLOW_SEALING);
    assert_int_equal(fcntl(fake.file, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    assert_int_equal(ftruncate(fake.file, 2 * PAGE), 0);
    for (int way = 0; way < 15; way++) {
        fake.length = 0;
        fake.locks = true;
        fake.parcel =
            (mr_parcel){{MR_WIRE_HEAD, .count = 2,
                         .layout = {"host", MR_WAY_PAGES, MOOR_DEVICE, 2 * PAGE, 256, PAGE, 2},
                         .pages = {{PAGE, 0}, {PAGE, PAGE}}},
                        2,
                        {fake.file, fake.file}};
        moor_status expected = spoil(way);
        assert_status(import_from_fake(), expected);
    }
    assert_int_equal(close(fake.file), 0);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(requests_of_any_other_length_or_version_are_refused),
        CASE(only_a_blocks_own_secret_opens_it),
        CASE(silent_deaf_and_hasty_clients_hold_nobody_up),
        CASE(a_child_inherits_no_socket_of_the_brokers),
        CASE(each_side_refuses_another_user),
        CASE(a_malformed_reply_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
