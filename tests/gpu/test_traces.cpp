// Recorded workloads, with a kernel filling each block after its allocation and another checking
// every word before its free.
#include "support/fixtures.h"
#include "trace/trace.h"

#include <memory>

namespace
{

using Trace = std::unique_ptr<trace, void (*)(trace *)>;

Trace load(const std::string &name)
{
    auto loaded = std::make_unique<trace>();
    trace_message error;
    if (!trace_load((TRACE_FOLDER "/" + name + ".csv.gz").c_str(), loaded.get(), &error))
        check::fail(error.text, __FILE__, __LINE__);
    return {loaded.release(), [](trace *done) {
                trace_destroy(done);
                delete done;
            }};
}

void replay(Fixture &fixture, const trace &recorded, std::vector<Stream> &streams)
{
    if (free_device_bytes() + fixture.stats().reserved < recorded.peak_live_bytes / 2 * 3)
        check::skip("the card is too small for this trace");
    while (streams.size() < recorded.stream_count)
        streams.push_back(fixture.attached_stream());

    struct Slot {
        Block block;
        Stream home;
    };
    std::vector<Slot> slots(recorded.slot_count);
    for (size_t i = 0; i < recorded.event_count; i++) {
        const trace_event &event = recorded.events[i];
        Slot &slot = slots[event.slot];
        Stream stream = streams[event.stream];
        if (event.action == TRACE_ALLOCATE) {
            slot = {fixture.filled(event.size, stream), stream};
        } else {
            queue_verify(slot.home.native, slot.block);
            fixture.free(slot.block, stream);
            slot = {};
        }
    }
    for (const Slot &slot : slots) {
        if (slot.block.pointer)
            fixture.verify_and_free(slot.block, slot.home);
    }
}

void check_outcome(const Fixture &fixture)
{
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.stats().pages_moved, >, 0U);
    CHECK_THAT(fixture.stats().stream_waits, ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void one_stream_then_fresh_shapes()
{
    Fixture fixture;
    std::vector<Stream> streams = {LEGACY};
    replay(fixture, *load("llama_lora"), streams);
    replay(fixture, *load("llama_lora.b"), streams);
    check_outcome(fixture);
}

// The limit makes the streams take each other's pages while both are busy.
void two_streams_under_a_limit()
{
    Fixture fixture;
    std::vector<Stream> streams = {LEGACY};
    Trace recorded = load("bert_two_streams");
    CHECK_OK(moor_pool_set_limit(fixture.pool, recorded->peak_live_bytes / 10 * 11));
    replay(fixture, *recorded, streams);
    check_outcome(fixture);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(one_stream_then_fresh_shapes),
                          CASE(two_streams_under_a_limit),
                      });
}
