// Memory is not reused before the work on it, whichever streams that work is on.
#include "support/fixtures.h"
#include "support/stall.h"

#include <future>

namespace
{

constexpr size_t SIZE = 64 * MiB;

// One stream frees a block and overwrites its next ones while another has yet to read the first.
// `give_up` frees it. Gives the wrong words that the reader saw.
template <class GiveUp>
uint64_t wrong_words_of_late_reader(GiveUp give_up)
{
    Fixture fixture;
    Stream owner = fixture.attached_stream();
    Stream reader = fixture.attached_stream();
    Stall stall;
    Block block = fixture.filled(SIZE, owner);
    order_after(reader, owner);
    stall.hold(reader.native);
    queue_verify(reader.native, block);

    give_up(fixture, block, owner, reader);
    for (int i = 0; i < 3; i++)
        fixture.filled(SIZE, owner);
    let_run(owner.native);
    CHECK(stall.holding());
    stall.release();
    return take_wrong_words();
}

void a_declared_use_protects_a_late_reader()
{
    auto declare = [](Fixture &fixture, const Block &block, Stream owner, Stream reader) {
        CHECK_OK(moor_use(fixture.context, block.pointer, reader.moor));
        fixture.free(block, owner);
    };
    CHECK_THAT(wrong_words_of_late_reader(declare), ==, 0U);
}

void an_undeclared_use_is_seen_as_corruption()
{
    auto keep_quiet = [](Fixture &fixture, const Block &block, Stream owner, Stream) {
        fixture.free(block, owner);
    };
    CHECK_THAT(wrong_words_of_late_reader(keep_quiet), >, 0U);
}

void a_free_on_the_readers_stream_protects_it()
{
    auto free_there = [](Fixture &fixture, const Block &block, Stream, Stream reader) {
        fixture.free(block, reader);
    };
    CHECK_THAT(wrong_words_of_late_reader(free_there), ==, 0U);
}

void a_free_on_no_known_stream_protects_every_reader()
{
    auto free_unknown = [](Fixture &fixture, const Block &block, Stream, Stream) {
        CHECK_OK(moor_free(fixture.context, block.pointer, MOOR_STREAM_UNKNOWN));
    };
    CHECK_THAT(wrong_words_of_late_reader(free_unknown), ==, 0U);
}

// Sharded training: one stream produces each block and another consumes and frees it, all queued
// before the device has done any of it.
moor_stats stalled_pipeline(size_t slack, int rounds)
{
    Fixture fixture(slack);
    Stream producer = fixture.attached_stream();
    Stream consumer = fixture.attached_stream();
    Stall stall;
    stall.hold(producer.native);
    for (int round = 0; round < rounds; round++) {
        Block block = fixture.filled(SIZE, producer);
        order_after(consumer, producer);
        // A slow consumer, which a producer that was not made to wait would overtake.
        queue_spin(consumer.native, 200);
        fixture.verify_and_free(block, consumer);
    }
    CHECK(stall.holding());
    moor_stats stats = fixture.stats();
    stall.release();
    CHECK_THAT(take_wrong_words(), ==, 0U);
    return stats;
}

void a_pipeline_reuses_a_few_blocks_through_stream_waits()
{
    moor_stats first = stalled_pipeline(2 * SIZE, 100);
    CHECK_THAT(first.stream_waits, >, 0U);
    CHECK_THAT(first.host_waits, ==, 0U);
    CHECK_THAT(first.peak_reserved, <=, 8 * SIZE);
    CHECK_THAT(stalled_pipeline(2 * SIZE, 100).peak_reserved, ==, first.peak_reserved);
}

void by_default_a_stalled_pipeline_costs_one_wait()
{
    moor_stats stats = stalled_pipeline(0, 20);
    CHECK_THAT(stats.stream_waits, ==, 0U);
    CHECK_THAT(stats.host_waits, ==, 1U);
}

void by_default_a_running_pipeline_stays_within_the_slack()
{
    Fixture fixture;
    Stream producer = fixture.attached_stream();
    Stream consumer = fixture.attached_stream();
    for (int round = 0; round < 100; round++) {
        Block block = fixture.filled(SIZE, producer);
        order_after(consumer, producer);
        queue_spin(consumer.native, 1000);
        fixture.verify_and_free(block, consumer);
    }
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.stats().stream_waits, ==, 0U);
    CHECK_THAT(fixture.stats().peak_reserved, <=, 8 * SIZE);
}

// The stall is the receive, which ends only after the other stream's work has run.
void a_receive_and_its_send_do_not_deadlock()
{
    for (bool raw : {false, true}) {
        Fixture fixture;
        Stream receiver = raw ? fixture.raw_stream() : fixture.attached_stream();
        Stream sender = raw ? fixture.raw_stream() : fixture.attached_stream();
        Stall stall;
        queue_spin(sender.native, 0);
        Block received = fixture.filled(4 * SIZE, receiver);
        stall.hold(receiver.native);
        fixture.verify_and_free(received, receiver);
        Block sent = fixture.filled(4 * SIZE, sender);
        CHECK_OK(cudaStreamSynchronize(sender.native));
        CHECK(stall.holding());
        stall.release();
        fixture.verify_and_free(sent, sender);
        CHECK_THAT(take_wrong_words(), ==, 0U);
    }
}

// An event on the legacy stream would put the sender behind the receiver.
void no_miss_orders_two_blocking_streams()
{
    Fixture fixture;
    Stall stall;
    Stream streams[2];
    fixture.free(fixture.filled(4 * SIZE, LEGACY), LEGACY);
    for (Stream &stream : streams) {
        CHECK_OK(cudaStreamCreate(&stream.native));
        stream.moor = moor_stream_raw(stream.native);
        queue_spin(stream.native, 0);
    }
    CHECK_OK(cudaDeviceSynchronize());
    stall.hold(streams[0].native);
    Block sent = fixture.filled(4 * SIZE, streams[1]);
    CHECK_OK(cudaStreamSynchronize(streams[1].native));
    CHECK(stall.holding());
    stall.release();
    fixture.verify_and_free(sent, streams[1]);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    for (Stream stream : streams)
        CHECK_OK(cudaStreamDestroy(stream.native));
}

void a_pipeline_that_may_never_wait_grows_instead()
{
    moor_stats stats = stalled_pipeline(MOOR_SLACK_NEVER_WAIT, 20);
    CHECK_THAT(stats.stream_waits + stats.host_waits, ==, 0U);
    CHECK_THAT(stats.peak_reserved, >=, 20 * SIZE);
}

// Leaves a write to a freed block queued behind the stall.
void free_behind_stalled_write(const Fixture &fixture, Stall &stall, Stream stream)
{
    stall.hold(stream.native);
    fixture.free(fixture.filled(SIZE, stream), stream);
}

void check_that_a_new_block_survives(const Fixture &fixture, Stall &stall, Stream stream)
{
    // The driver may wait for the device when it first puts a stream to work.
    queue_spin(stream.native, 0);
    if (!stall.holding())
        check::skip("the driver waited for the old stream before it started the new one");
    Block block = fixture.filled(SIZE, stream);
    let_run(stream.native);
    CHECK(stall.holding());
    stall.release();
    CHECK_OK(cudaDeviceSynchronize());
    fixture.verify_and_free(block, stream);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

// The per-thread stream has one handle in all threads, and is a different stream in each.
std::vector<Stream> per_thread_names()
{
    return {PER_THREAD, {cudaStreamPerThread, moor_stream_raw(cudaStreamPerThread)}};
}

void per_thread_streams_are_told_apart()
{
    for (Stream stream : per_thread_names()) {
        Fixture fixture;
        Stall stall;
        free_behind_stalled_write(fixture, stall, stream);
        std::async(std::launch::async, [&] {
            check_that_a_new_block_survives(fixture, stall, stream);
        }).get();
    }
}

void a_finished_threads_stream_is_not_inherited()
{
    for (Stream stream : per_thread_names()) {
        Fixture fixture;
        Stall stall;
        std::async(std::launch::async, [&] {
            free_behind_stalled_write(fixture, stall, stream);
        }).get();
        // A new thread is the one most likely to get the old one's identity.
        std::async(std::launch::async, [&] {
            check_that_a_new_block_survives(fixture, stall, stream);
        }).get();
    }
}

cudaStream_t new_native_stream()
{
    cudaStream_t native = nullptr;
    CHECK_OK(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking));
    return native;
}

// The driver usually gives the next stream the handle of the last one destroyed.
void a_destroyed_raw_stream_is_not_inherited()
{
    Fixture fixture;
    Stall stall;
    cudaStream_t old = new_native_stream();
    free_behind_stalled_write(fixture, stall, {old, moor_stream_raw(old)});
    CHECK_OK(cudaStreamDestroy(old));
    Stream heir = fixture.raw_stream();
    check_that_a_new_block_survives(fixture, stall, heir);
    if (heir.native != old)
        check::skip("right, but the driver did not use the handle again");
}

// By then its frees ask for no id and seldom record an event. The last is made on the next stream.
void a_much_used_raw_stream_is_not_inherited()
{
    Fixture fixture;
    Stall stall;
    cudaStream_t native = new_native_stream();
    Stream old = {native, moor_stream_raw(native)};
    for (int i = 0; i < 300; i++)
        fixture.free(fixture.filled(SIZE, old), old);
    stall.hold(native);
    Block last = fixture.filled(SIZE, old);
    fixture.free(fixture.filled(SIZE, old), old);
    CHECK_OK(cudaStreamDestroy(native));
    Stream heir = fixture.raw_stream();
    fixture.free(last, heir);
    check_that_a_new_block_survives(fixture, stall, heir);
    if (heir.native != native)
        check::skip("right, but the driver did not use the handle again");
}

void a_detached_stream_is_not_inherited()
{
    Fixture fixture;
    Stall stall;
    Stream old = {new_native_stream(), nullptr};
    CHECK_OK(moor_stream_attach(fixture.context, 0, old.native, &old.moor));
    free_behind_stalled_write(fixture, stall, old);
    CHECK_OK(moor_stream_detach(old.moor));
    CHECK_OK(cudaStreamDestroy(old.native));
    check_that_a_new_block_survives(fixture, stall, fixture.attached_stream());
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(a_declared_use_protects_a_late_reader),
                          CASE(an_undeclared_use_is_seen_as_corruption),
                          CASE(a_free_on_the_readers_stream_protects_it),
                          CASE(a_free_on_no_known_stream_protects_every_reader),
                          CASE(a_pipeline_reuses_a_few_blocks_through_stream_waits),
                          CASE(by_default_a_stalled_pipeline_costs_one_wait),
                          CASE(by_default_a_running_pipeline_stays_within_the_slack),
                          CASE(a_receive_and_its_send_do_not_deadlock),
                          CASE(no_miss_orders_two_blocking_streams),
                          CASE(a_pipeline_that_may_never_wait_grows_instead),
                          CASE(per_thread_streams_are_told_apart),
                          CASE(a_finished_threads_stream_is_not_inherited),
                          CASE(a_destroyed_raw_stream_is_not_inherited),
                          CASE(a_much_used_raw_stream_is_not_inherited),
                          CASE(a_detached_stream_is_not_inherited),
                      });
}
