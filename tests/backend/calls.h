/* Shorthands for tests that drive a backend directly. */
#ifndef TESTS_BACKEND_CALLS_H
#define TESTS_BACKEND_CALLS_H

#include "base/util.h"
#include "support/rig.h"
#include "support/test.h"

#include <string.h>

#define OP(backend, op, ...) ((backend)->ops->op(backend, __VA_ARGS__))
#define PAGE (2 * MR_MIB)

#define assert_message_has(text)                                                                   \
    do {                                                                                           \
        if (strstr(moor_error_message(), text) == NULL)                                            \
            fail_msg("\"%s\" lacks \"%s\"", moor_error_message(), text);                           \
    } while (0)

static inline mr_device_props open_device(mr_backend *backend, int device)
{
    mr_device_props props = {0};
    assert_ok(OP(backend, device_open, device, &props));
    return props;
}

static inline void *new_stream(mr_backend *backend, int device)
{
    void *stream = NULL;
    assert_ok(OP(backend, stream_create, device, &stream));
    return stream;
}

static inline mr_event new_event(mr_backend *backend, int device)
{
    mr_event event = NULL;
    assert_ok(OP(backend, event_create, device, &event));
    return event;
}

/* Whether an event recorded on the stream now is done at once. */
static inline bool is_idle_on(mr_backend *backend, int device, void *stream)
{
    bool done = false;
    mr_event event = new_event(backend, device);
    assert_ok(OP(backend, event_record, device, event, stream));
    assert_ok(OP(backend, event_done, device, event, 0, &done));
    assert_ok(OP(backend, event_destroy, device, event));
    return done;
}

/* The rest are on device 0. */

static inline uintptr_t new_memory(mr_backend *backend, moor_kind kind, size_t size)
{
    uintptr_t address = 0;
    assert_ok(OP(backend, alloc, 0, (mr_memory){.kind = kind}, size, &address));
    return address;
}

static inline uintptr_t new_reservation(mr_backend *backend, size_t size)
{
    uintptr_t address = 0;
    assert_ok(OP(backend, reserve, 0, size, &address));
    return address;
}

static inline mr_page_handle new_page(mr_backend *backend, size_t size)
{
    mr_page_handle page = 0;
    assert_ok(OP(backend, page_create, 0, size, &page));
    return page;
}

static inline void map_usable(mr_backend *backend, uintptr_t address, size_t size,
                              mr_page_handle page)
{
    assert_ok(OP(backend, map, 0, address, size, page));
    assert_ok(OP(backend, set_access, 0, address, size, 1));
}

static inline bool is_done(mr_backend *backend, mr_event event, unsigned timeout_ms)
{
    bool done = false;
    assert_ok(OP(backend, event_done, 0, event, timeout_ms, &done));
    return done;
}

static inline bool is_idle(mr_backend *backend, void *stream)
{
    return is_idle_on(backend, 0, stream);
}

static inline uint64_t id_of(mr_backend *backend, void *stream)
{
    uint64_t id = 0;
    uint64_t capture = 1;
    assert_ok(OP(backend, stream_identify, 0, stream, &id, &capture));
    assert_int_equal(capture, 0);
    return id;
}

static inline uint64_t capture_of(mr_backend *backend, void *stream)
{
    uint64_t id;
    uint64_t capture = 0;
    assert_ok(OP(backend, stream_identify, 0, stream, &id, &capture));
    return capture;
}

/* A watcher for watch_graph. */
static inline void count_call(void *counter)
{
    ++*(int *)counter;
}

#endif
