// The adapter's heap on the model, whose work finishes only when the host waits for it.
#ifndef MR_TESTS_TORCH_FIXTURE_H
#define MR_TESTS_TORCH_FIXTURE_H

#include "core/heap.h"

extern "C" {
#include "context/open.h"
#include "support/rig.h"
#include "support/test.h"
}

namespace moorage_torch
{

constexpr size_t MIB = size_t{1} << 20;
constexpr size_t BIG = 64 * MIB;
constexpr Stream DEFAULT{0, nullptr, false};

inline test_rig rig;
inline moor_context *context;
inline std::unique_ptr<Heap> heap;
inline void *current;     // the thread's stream
inline void *collectable; // what PyTorch could free when asked
inline thread_local Scopes scopes;

inline bool capturing(void *stream)
{
    uint64_t id = 0;
    uint64_t capture = 0;
    if (stream != nullptr)
        assert_ok(rig.backend->ops->stream_identify(rig.backend, 0, stream, &id, &capture));
    return capture != 0;
}

inline Marker queue_copy(int device, void *stream, void *to, const void *from, size_t size)
{
    const auto *ops = rig.backend->ops;
    std::shared_ptr<mr_event> event(new mr_event, [=](const mr_event *made) {
        assert_ok(ops->event_destroy(rig.backend, device, *made));
        delete made;
    });
    assert_ok(ops->copy(rig.backend, device, stream, {MR_DEVICE_TO_DEVICE, device, device},
                        {to, from, size}));
    assert_ok(ops->event_create(rig.backend, device, event.get()));
    assert_ok(ops->event_record(rig.backend, device, *event, stream));
    return event;
}

inline int set_up(void ** /*state*/)
{
    mr_sim_options model{};
    model.busy = true;
    rig = rig_open(&model);
    assert_ok(mr_open_on(rig.backend, nullptr, &context));
    current = collectable = nullptr;
    Runtime runtime{[](int) { return current; },
                    capturing,
                    [](int device, void *waiter, void *stream) {
                        assert_ok(mr_sim_wait(rig.sim, device, waiter, device, stream));
                    },
                    [] { return heap->free(collectable).address != nullptr; },
                    queue_copy,
                    [](int device, void *waiter, const Marker &marker) {
                        assert_ok(rig.backend->ops->stream_wait(
                            rig.backend, device, waiter, *static_cast<mr_event *>(marker.get())));
                    },
                    [](std::recursive_mutex &lock) { lock.lock(); },
                    []() -> const Scopes * { return &scopes; }};
    heap = std::make_unique<Heap>(context, runtime, true);
    return 0;
}

// The model has the last word.
inline int tear_down(void ** /*state*/)
{
    assert_ok(moor_close(context));
    heap.reset();
    rig_finish(&rig);
    return 0;
}

inline Stream new_stream(bool pooled = true)
{
    void *native = nullptr;
    assert_ok(mr_sim_stream_create(rig.sim, 0, &native));
    return {0, native, pooled};
}

inline uintptr_t number(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

inline void *written(size_t size, const Stream &stream, uint64_t tag)
{
    void *block = heap->allocate(size, stream);
    assert_ok(mr_sim_write(rig.sim, stream.device, stream.native, number(block), size, tag));
    return block;
}

inline void expect(const Stream &stream, const void *block, size_t size, uint64_t tag)
{
    assert_ok(mr_sim_check(rig.sim, stream.device, stream.native, number(block), size, tag));
}

inline void follow(const Stream &waiter, const Stream &stream)
{
    assert_ok(mr_sim_wait(rig.sim, waiter.device, waiter.native, stream.device, stream.native));
}

template <class Call>
moor_status status_of(Call call)
{
    try {
        call();
    } catch (const Error &failure) {
        return failure.status();
    }
    return MOOR_OK;
}

} // namespace moorage_torch

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

#endif
