// The adapter's core on the model, whose work finishes only when the host waits for it.
#include "core/nccl.h"
#include "core/pinned.h"
#include "core/restore.h"
#include "fixture.h"

#include <moorage/metrics.h>
#include <moorage/sleep.h>

#include <set>
#include <thread>
#include <utility>

extern "C" {
#include "base/meta.h"
}

using namespace moorage_torch;

namespace
{

constexpr PoolId GRAPHS{1, 0};

bool is_paged()
{
    return !rig_on("hip") || std::getenv("MOORAGE_POLICY") != nullptr;
}

size_t physical()
{
    return mr_sim_count(rig.sim).physical[0];
}

// In the order of PyTorch's calls.
template <class Work>
mr_sim_graph *capture(const std::vector<Stream> &streams, Work work)
{
    mr_sim_graph *graph = nullptr;
    void *former = std::exchange(current, streams[0].native);
    heap->pools(0).begin_route(GRAPHS, [&](void *native) {
        return capturing(native) &&
               std::any_of(streams.begin(), streams.end(),
                           [&](const Stream &each) { return each.native == native; });
    });
    assert_ok(mr_sim_capture_begin(rig.sim, 0, streams[0].native));
    work();
    assert_ok(mr_sim_capture_end(rig.sim, 0, streams[0].native, &graph));
    heap->pools(0).end_route(GRAPHS);
    current = former;
    return graph;
}

void check_snapshot(const std::map<void *, size_t> &live)
{
    std::map<void *, size_t> shown;
    size_t total = 0;
    for (const TiledSegment &segment : heap->snapshot(0, {})) {
        uintptr_t at = segment.address;
        for (const Span &span : segment.spans) {
            if (span.requested != 0)
                shown[reinterpret_cast<void *>(at)] = span.requested;
            at += span.size;
        }
        assert_int_equal(at, segment.address + segment.size);
        total += segment.size;
    }
    assert_true(shown == live);
    assert_int_equal(total, physical());
}

moor_client_use client_use()
{
    moor_client_use only{};
    auto visit = [](void *user, const moor_client_use *use) {
        *static_cast<moor_client_use *>(user) = *use;
        return 0;
    };
    assert_ok(moor_client_walk(context, visit, &only));
    assert_string_equal(only.name, "torch");
    return only;
}

// Played forwards, the history must put every block into memory that is mapped by then.
void check_history()
{
    std::set<uintptr_t> mapped;
    for (const Entry &entry : heap->history().entries(0)) {
        uintptr_t last = (entry.address + entry.size - 1) / MIB;
        for (uintptr_t unit = entry.address / MIB; unit <= last; unit++) {
            if (entry.action == Action::SEGMENT_MAP || entry.action == Action::SEGMENT_ALLOC)
                assert_true(mapped.insert(unit).second);
            else if (entry.action == Action::SEGMENT_UNMAP || entry.action == Action::SEGMENT_FREE)
                assert_int_equal(mapped.erase(unit), 1);
            else
                assert_int_equal(mapped.count(unit), 1);
        }
    }
    assert_int_equal(mapped.size() * MIB, physical());
}

// A history closes the fast paths.
void follow_a_random_program(bool with_history)
{
    uint64_t seed = 1;
    Stream streams[] = {DEFAULT, new_stream(), new_stream(), new_stream(false)};
    std::map<void *, size_t> live;
    int64_t bytes = 0;
    int64_t peak = 0;
    int64_t small = 0;
    int64_t frees = 0;
    Count requested;
    heap->configure_history({with_history, nullptr, Detail::NONE, SIZE_MAX, 0}, true);
    for (size_t step = 1; step <= 6000; step++) {
        const Stream &stream = streams[test_below(&seed, 4)];
        current = stream.native;
        if (test_below(&seed, 1200) >= live.size()) {
            size_t size = 1 + test_below(&seed, size_t{2} << test_below(&seed, 25));
            live[written(size, stream, step)] = size;
            bytes += int64_t(rounded(size));
            small += size <= MIB;
            requested.add(size);
        } else {
            auto victim = std::next(live.begin(), ptrdiff_t(test_below(&seed, live.size())));
            assert_int_equal(heap->free(victim->first).requested, victim->second);
            assert_null(heap->free(victim->first).address);
            bytes -= int64_t(rounded(victim->second));
            small -= victim->second <= MIB;
            requested.remove(victim->second);
            frees++;
            live.erase(victim);
        }
        peak = std::max(peak, bytes);
        if (step % 200 != 0)
            continue;
        if (step % 600 == 0)
            heap->empty_cache({});
        Statistics counted = heap->statistics(0);
        assert_int_equal(counted.live[ALL].rounded.current, bytes);
        assert_int_equal(counted.live[ALL].rounded.peak, peak);
        assert_int_equal(counted.live[SMALL].blocks.current, small);
        assert_int_equal(counted.held[ALL].reserved.current, physical());
        // With no event for a whole device, the library waits by allocating and freeing one byte.
        assert_in_range(mr_sim_count(rig.sim).peak_physical[0] - counted.held[ALL].reserved.peak, 0,
                        RIG_NEVER_WAITS ? 0 : 1);
        assert_int_equal(counted.live[ALL].blocks.removed, frees);
        assert_int_equal(client_use().bytes, requested.current);
        assert_int_equal(client_use().peak, requested.peak);
        check_snapshot(live);
        if (step % 1400 == 0) {
            heap->reset_statistics(0, Reset::TOTALS);
            frees = 0;
        }
        if (step % 1000 == 0) {
            heap->reset_statistics(0, Reset::PEAKS);
            mr_sim_reset_peaks(rig.sim);
            peak = bytes;
        }
    }
    assert_int_equal(mr_sim_count(rig.sim).opened, 1);
}

void statistics_and_snapshots_follow_a_random_program(void ** /*state*/)
{
    follow_a_random_program(false);
    assert_status(moor_client_on_walk(
                      heap->client(), [](void *) {}, nullptr),
                  MOOR_ERR_BUSY);
}

void so_does_the_history(void ** /*state*/)
{
    follow_a_random_program(true);
    check_history();
}

void recorded_streams_delay_reuse(void ** /*state*/)
{
    heap->grant(0, 1);
    for (const Stream &reader : {new_stream(), new_stream(false), Stream{1, nullptr, false}}) {
        void *block = written(BIG, DEFAULT, 1);
        follow(reader, DEFAULT);
        heap->use(block, reader);
        expect(reader, block, BIG, 1);
        heap->free(block);
        heap->free(written(BIG, DEFAULT, 2));
    }
}

void a_block_outlives_an_external_stream(void ** /*state*/)
{
    Stream external = new_stream(false);
    void *block = written(BIG, external, 1);
    assert_ok(mr_sim_stream_destroy(rig.sim, 0, external.native));
    heap->free(block);
    heap->empty_cache({});
    assert_int_equal(physical(), 0);
}

void running_out_tries_spare_pools_and_collection(void ** /*state*/)
{
    PoolId spare{0, 1};
    heap->set_limit(0, 2 * BIG);
    heap->pools(0).acquire(spare);
    heap->pools(0).begin_route(spare, [](void *) { return true; });
    heap->free(heap->allocate(BIG, DEFAULT));
    heap->pools(0).end_route(spare);
    void *own = heap->allocate(BIG, DEFAULT);
    auto more = [] { return heap->allocate(BIG, DEFAULT); };
    assert_int_equal(status_of(more), MOOR_ERR_OUT_OF_MEMORY);
    heap->pools(0).set_overflow(spare, true);
    assert_true(heap->find(more()).pool->id == spare);
    collectable = own;
    assert_ptr_equal(more(), own);
    assert_int_equal(heap->statistics(0).failures, 1);
    heap->set_limit(0, std::nullopt);
    assert_int_equal(status_of(more), MOOR_OK);
    for (unsigned bits = 44; bits < 64; bits++)
        assert_int_equal(status_of([&] { heap->allocate(size_t{1} << bits, DEFAULT); }),
                         MOOR_ERR_OUT_OF_MEMORY);
}

Source drivers_source()
{
    static std::map<void *, size_t> given;
    auto alloc = [](size_t size) -> void * {
        uintptr_t base = 0;
        if (rig.backend->ops->alloc(rig.backend, 0, mr_memory{}, size, &base) != MOOR_OK)
            return nullptr;
        return given.emplace(reinterpret_cast<void *>(base), size).first->first;
    };
    auto free = [](void *base) {
        size_t size = given.extract(base).mapped();
        assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, number(base), size));
    };
    return {alloc, free};
}

void the_memory_fraction_covers_sources_too(void ** /*state*/)
{
    PoolId id{0, 1};
    auto more = [] { return heap->allocate(BIG, DEFAULT); };
    auto from_source = [&] {
        heap->pools(0).begin_route(id, [](void *) { return true; });
        moor_status status = status_of(more);
        heap->pools(0).end_route(id);
        return status;
    };
    heap->pools(0).acquire(id, drivers_source());
    assert_int_equal(from_source(), MOOR_OK);
    heap->set_limit(0, 2 * BIG);
    void *own = more();
    assert_int_equal(status_of(more), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(from_source(), MOOR_ERR_OUT_OF_MEMORY);
    heap->free(own);
    assert_int_equal(from_source(), MOOR_OK);
    assert_int_equal(heap->reserved(0), 2 * BIG);

    for (const Block &block : heap->checkpoint(0, id).blocks)
        heap->free(block.address);
    while (heap->pools(0).uses(id) != 0)
        heap->pools(0).release(id);
    assert_non_null(heap->allocate(2 * BIG, DEFAULT));
    heap->set_limit(0, std::nullopt);
}

void the_history_says_who_emptied_the_cache(void ** /*state*/)
{
    heap->free(written(BIG, DEFAULT, 1));
    heap->configure_history({true, [] { return std::make_shared<int>(); }, Detail::FREES, 9, 0},
                            false);
    heap->empty_cache({});
    assert_non_null(heap->history().entries(0).at(0).context.get());
}

void a_pool_with_a_source_gets_what_the_device_has_cached(void ** /*state*/)
{
    size_t most = size_t{60} << 30; // of 80 GiB
    for (PoolId id{0, 1}; id.second <= 2; id.second++) {
        heap->free(written(most, DEFAULT, 1));
        heap->pools(0).acquire(id, drivers_source());
        heap->pools(0).begin_route(id, [](void *) { return true; });
        void *block = nullptr;
        assert_int_equal(status_of([&] { block = written(most, DEFAULT, 2); }), MOOR_OK);
        heap->free(block);
        heap->pools(0).end_route(id);
        heap->pools(0).release(id);
        heap->pools(0).release(id);
    }
    assert_int_equal(heap->statistics(0).failures, 0);
}

void blocks_keep_their_alignment_beside_another_librarys(void ** /*state*/)
{
    moor_pool *pool = nullptr;
    assert_ok(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    for (size_t turn = 0; turn < 8; turn++) {
        void *theirs = nullptr;
        size_t size = turn % 2 != 0 ? 512 : MIB;
        heap->configure_history({turn >= 4, nullptr, Detail::NONE, 10, 0}, true);
        assert_ok(moor_alloc(pool, size + 256, nullptr, &theirs));
        assert_int_equal(number(written(size, DEFAULT, 1)) % 512, 0);
    }
    assert_int_equal(heap->pool_stats(0).blocks, 16);
}

void a_graph_has_its_memory_to_itself(void ** /*state*/)
{
    Stream origin = new_stream();
    Stream joiner = new_stream();
    Stream bystander = new_stream();
    heap->set_limit(0, 6 * BIG);
    heap->free(written(BIG, joiner, 9));
    void *result = nullptr;
    mr_sim_graph *graph = capture({origin, joiner}, [&] {
        void *early = written(BIG, origin, 1);
        follow(joiner, origin);
        expect(joiner, early, BIG, 1);
        heap->use(early, joiner);
        heap->free(early);
        heap->free(written(BIG, joiner, 2));
        result = written(BIG, origin, 3);
        assert_null(heap->free(written(BIG, bystander, 4)).pool);
        assert_int_equal(status_of([&] { heap->allocate(5 * BIG, origin); }),
                         MOOR_ERR_OUT_OF_MEMORY);
        heap->empty_cache({});
        follow(origin, joiner);
    });
    heap->empty_cache({});
    void *other = written(2 * BIG, origin, 5);
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, nullptr));
    expect(DEFAULT, result, BIG, 3);
    expect(origin, other, 2 * BIG, 5);
    assert_int_equal(heap->checkpoint(0, GRAPHS).blocks.size(), 1);

    heap->free(result);
    heap->pools(0).release(GRAPHS);
    mr_sim_graph_destroy(rig.sim, graph);
    heap->empty_cache(GRAPHS);
    assert_int_equal(physical(), 2 * BIG);
    assert_true(heap->pools(0).list().empty());
}

void a_checkpoint_brings_blocks_back_to_their_addresses(void ** /*state*/)
{
    Stream stream = new_stream();
    Stream side = new_stream();
    std::map<void *, size_t> first;
    mr_sim_graph_destroy(rig.sim, capture({stream}, [&] {
                             for (size_t size : {size_t{100}, size_t{700}, 3 * MIB, BIG})
                                 first[written(size, stream, 1)] = size;
                         }));
    Checkpoint saved = heap->checkpoint(0, GRAPHS);
    for (const auto &[block, size] : first) {
        heap->use(block, side);
        if (size != 100)
            heap->free(block);
    }
    mr_sim_graph_destroy(rig.sim, capture({stream}, [&] { written(2 * BIG, stream, 2); }));
    heap->empty_cache({});
    assert_int_equal(heap->restore(0, saved).size(), 2);
    check_snapshot(first);
    assert_int_equal(heap->pools(0).uses(GRAPHS), 2);
}

// The body of a torch.cond is captured on a stream that is destroyed at its end.
void a_checkpoint_brings_back_what_an_external_stream_captured(void ** /*state*/)
{
    Stream external = new_stream(false);
    Stream origin = new_stream();
    std::map<void *, size_t> outputs;
    mr_sim_graph *graph = capture({origin, external}, [&] {
        void *used = written(100, origin, 1);
        follow(external, origin);
        heap->use(used, external);
        outputs[used] = 100;
        void *scratch = written(BIG, external, 2);
        heap->free(scratch);
        outputs[written(BIG, external, 3)] = BIG;
        assert_int_equal(outputs.count(scratch), 1);
        follow(origin, external);
    });
    heap->pools(0).begin_route(GRAPHS, [](void *) { return true; });
    outputs[written(700, external, 4)] = 700;
    heap->pools(0).end_route(GRAPHS);
    assert_ok(mr_sim_stream_destroy(rig.sim, 0, external.native));
    Checkpoint saved = heap->checkpoint(0, GRAPHS);
    for (int replay = 0; replay < 2; replay++) {
        for (const auto &[block, size] : outputs)
            heap->free(block);
        heap->restore(0, saved);
        check_snapshot(outputs);
    }
    mr_sim_graph_destroy(rig.sim, graph);
}

// It is used wherever the graph was replayed, and PyTorch waits for the device before it goes.
void an_output_that_outlives_its_graph_waits_for_every_stream(void ** /*state*/)
{
    Stream reader = new_stream();
    heap->set_limit(0, BIG);
    for (const Stream &origin : {new_stream(false), new_stream()}) {
        void *output = nullptr;
        mr_sim_graph *graph = capture({origin}, [&] { output = written(BIG, origin, 1); });
        assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, reader.native));
        heap->pools(0).release(GRAPHS);
        mr_sim_graph_destroy(rig.sim, graph);
        expect(reader, output, BIG, 1);
        heap->free(output);
        heap->free(written(BIG, DEFAULT, 2));
        rig_assert_clean(&rig);
    }
}

// As vLLM does to use a pool of NCCL's, and PyTorch around a conditional node.
void a_capture_stays_announced_between_its_routes(void ** /*state*/)
{
    PoolId others[] = {{0, 1}, {0, 2}};
    Stream stream = new_stream();
    Stream body = new_stream(false);
    Pools &pools = heap->pools(0);
    for (PoolId other : others) {
        pools.begin_route(other, [](void *) { return true; });
        heap->free(written(BIG, DEFAULT, 1));
        pools.end_route(other);
    }
    mr_sim_graph *graph = capture({stream}, [&] {
        pools.end_route(GRAPHS);
        pools.release(others[0]);
        pools.begin_route(GRAPHS, [&](void *native) { return native == body.native; });
        current = body.native;
        pools.end_route(GRAPHS);
        pools.release(others[1]);
        current = stream.native;
        pools.begin_route(GRAPHS, [](void *) { return true; });
    });
    mr_sim_graph_destroy(rig.sim, graph);
    for (int device = 0; device < heap->device_count(); device++)
        assert_status(moor_device_capture_end(context, device), MOOR_ERR_INVALID);
}

// A copy between devices makes a stream of the other join.
void a_capture_is_announced_on_every_device(void ** /*state*/)
{
    Stream origin = new_stream();
    Stream far{1, nullptr, true};
    assert_ok(mr_sim_stream_create(rig.sim, 1, &far.native));
    heap->pools(1).acquire({0, 1});
    heap->free(written(BIG, far, 1));
    mr_sim_graph_destroy(rig.sim, capture({origin}, [&] {
                             follow(far, origin);
                             heap->pools(1).release({0, 1});
                             follow(origin, far);
                         }));
}

void trackers_hear_of_a_sources_segments_while_they_exist(void ** /*state*/)
{
    static std::map<uintptr_t, size_t> given;
    static std::map<uintptr_t, size_t> registered;
    PoolId id{0, 1};
    auto alloc = [](size_t size) {
        uintptr_t base = 0;
        assert_ok(rig.backend->ops->alloc(
            rig.backend, 0, mr_memory{MOOR_DEVICE, MOOR_PAGES_DEFAULT, false}, size, &base));
        given[base] = size;
        return reinterpret_cast<void *>(base);
    };
    auto free = [](void *base) {
        size_t size = given.extract(number(base)).mapped();
        assert_int_equal(registered.count(number(base)), 0);
        assert_ok(rig.backend->ops->free(rig.backend, 0, MOOR_DEVICE, number(base), size));
    };
    heap->attach_tracker([](const Entry &entry) {
        if (entry.action == Action::SEGMENT_ALLOC)
            assert_true(registered.emplace(entry.address, entry.size).second);
        if (entry.action == Action::SEGMENT_FREE)
            assert_int_equal(registered.erase(entry.address), 1);
    });
    heap->pools(0).acquire(id, Source{alloc, free});
    heap->pools(0).set_unsplit(id, {});
    heap->pools(0).begin_route(id, [](void *) { return true; });
    void *blocks[] = {written(100, DEFAULT, 1), written(100, DEFAULT, 2)};
    heap->pools(0).end_route(id);
    assert_true(given == registered && given.size() == 2);
    assert_int_equal(heap->segment_of(heap->find(blocks[1])).order, 1);
    assert_int_equal(heap->reserved(0), physical());

    heap->pools(0).release(id);
    heap->pools(0).release(id);
    for (size_t i = 0; i < 2; i++) {
        heap->free(blocks[i]);
        heap->empty_cache(id);
        assert_int_equal(given.size(), 1 - i);
    }
}

moor_ticket ticket_of(void *block)
{
    moor_ticket ticket;
    assert_ok(moor_export(context, block, &ticket));
    return ticket;
}

void peers_reach_received_tensors(void ** /*state*/)
{
    moor_ticket first = ticket_of(heap->allocate(BIG, DEFAULT));
    void *earlier = heap->import(first, 0);
    heap->unimport(heap->import(first, 0));
    heap->unimport(heap->import(ticket_of(heap->allocate(BIG, DEFAULT)), 0));
    assert_false(mr_sim_may_use(rig.sim, 1, number(earlier)));
    heap->grant(0, 1);
    void *later = heap->import(ticket_of(heap->allocate(BIG, DEFAULT)), 0);
    assert_true(mr_sim_may_use(rig.sim, 1, number(earlier)));
    assert_true(mr_sim_may_use(rig.sim, 1, number(later)));
}

void a_tensor_dropped_during_a_capture_lets_go_of_its_sender(void ** /*state*/)
{
    void *sent = heap->allocate(BIG, DEFAULT);
    void *received = heap->import(ticket_of(sent), 0);
    heap->free(sent);
    mr_sim_graph_destroy(rig.sim, capture({new_stream()}, [&] { heap->unimport(received); }));
    heap->empty_cache({});
    assert_int_equal(physical(), 0);
}

void peers_are_granted_unasked_only_beside_another_library(void ** /*state*/)
{
    skip_unless(is_paged());
    moor_client *other = nullptr;
    assert_false(heap->maps_pages());
    assert_false(mr_sim_may_use(rig.sim, 1, number(heap->allocate(MIB, DEFAULT))));
    assert_true(heap->maps_pages());
    assert_ok(moor_client_get(context, "cupy", &other));
    assert_ok(moor_client_count(other, MOOR_DEVICE, 0, 1));
    assert_true(mr_sim_may_use(rig.sim, 0, number(heap->allocate(MIB, {1, nullptr, false}))));
}

size_t length_of_metrics()
{
    size_t length = 0;
    assert_ok(moor_metrics(context, MOOR_METRICS_JSON, nullptr, 0, &length));
    return length;
}

void a_pool_that_cannot_be_made_leaves_nothing_behind(void ** /*state*/)
{
    static int allowed;
    Pools &pools = heap->pools(0);
    size_t before = length_of_metrics();
    Source source{[](size_t) { return nullptr; }, [](void *) {}};
    int failures = 0;
    for (;; failures++) {
        allowed = failures;
        mr_meta_gate = [](size_t) { return allowed-- != 0; };
        moor_status status = status_of([&] { pools.acquire(GRAPHS, source); });
        mr_meta_gate = nullptr;
        if (status == MOOR_OK)
            break;
        assert_int_equal(status, MOOR_ERR_OUT_OF_MEMORY);
        assert_true(pools.list().empty());
        assert_int_equal(length_of_metrics(), before);
    }
    assert_true(failures >= 2);
    assert_int_equal(pools.uses(GRAPHS), 1);
}

void a_block_can_be_annotated_and_put_back_at_its_address(void ** /*state*/)
{
    History::Settings settings;
    settings.enabled = true;
    heap->configure_history(settings, true);
    char *block = static_cast<char *>(written(MIB, DEFAULT, 1));
    heap->annotate(block, "note");
    Entry noted = heap->history().entries(0).back();
    assert_true(noted.action == Action::ANNOTATE && noted.address == number(block));
    assert_string_equal(noted.metadata.c_str(), "note");
    assert_int_not_equal(status_of([&] { heap->allocate_at(block, MIB, DEFAULT); }), MOOR_OK);
    heap->free(block);
    assert_int_equal(status_of([&] { heap->annotate(block, ""); }), MOOR_ERR_UNKNOWN_POINTER);
    assert_int_equal(status_of([&] { heap->allocate_at(block + 256, 1, DEFAULT); }),
                     MOOR_ERR_INVALID);
    heap->allocate_at(block + 512, 1000, DEFAULT);
    assert_int_equal(heap->free(block + 512).requested, 1000);
}

void blocks_and_graphs_sleep_with_the_threads_tag(void ** /*state*/)
{
    skip_unless(is_paged());
    Stream stream = new_stream();
    Tags::open(1, "weights");
    scopes = {1, 2};
    void *weights = written(2 * MIB, stream, 1);
    std::thread([] { written(4 * MIB, DEFAULT, 2); }).join();
    mr_sim_graph *graph = capture({stream}, [&] {
        expect(stream, weights, 2 * MIB, 1);
        heap->free(written(2 * MIB, stream, 3));
    });
    Tags::open(2, "other");
    assert_int_equal(status_of([] { heap->pools(0).begin_route(GRAPHS, nullptr); }),
                     MOOR_ERR_INVALID);
    Tags::close(2);
    heap->free(written(64 * MIB, stream, 4));
    Tags::close(1);
    heap->empty_cache({});
    assert_true(physical() < 32 * MIB);
    assert_ok(moor_sleep(context, "weights", 0));
    assert_int_equal(physical(), 4 * MIB);
    assert_int_equal(heap->statistics(0).held[ALL].reserved.current, 4 * MIB);
    assert_ok(moor_wake(context, "weights"));
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, nullptr));
    mr_sim_graph_destroy(rig.sim, graph);
}

// A new context on a new model stands for a later process.
void a_later_process_restores_a_pool_at_its_addresses(void ** /*state*/)
{
    skip_unless(!rig_on("hip"));
    auto into_pool = [] { heap->pools(0).begin_route(GRAPHS, [](void *) { return true; }); };
    const size_t sizes[] = {1000, 100 * MIB, 200000, 30 * MIB, 3 * MIB};
    std::vector<void *> blocks;
    std::vector<SavedSegment> saved;
    written(BIG, DEFAULT, 1);
    into_pool();
    for (size_t i = 0; i < 100; i++)
        blocks.push_back(written(sizes[i < 5 ? i : 2], DEFAULT, 1));
    const std::vector<TiledSegment> before_exit = heap->snapshot(0, GRAPHS);
    for (const TiledSegment &each : before_exit) {
        if (saved.empty() || saved.back().address != each.space)
            saved.push_back({each.space, each.space_size, each.small, {}});
        assert_true(each.space_size == saved.back().size && each.space_size <= 4 * BIG);
        saved.back().mapped.emplace_back(each.address - each.space, each.size);
    }
    tear_down(nullptr);
    set_up(nullptr);

    heap->pools(0).acquire(GRAPHS);
    for (const SavedSegment &each : saved)
        restore_segment(*heap, DEFAULT, GRAPHS, each);
    heap->empty_cache({});
    void *other = written(BIG, DEFAULT, 2);
    std::vector<TiledSegment> restored = heap->snapshot(0, GRAPHS);
    assert_int_equal(restored.size(), before_exit.size());
    for (size_t i = 0; i < restored.size(); i++) {
        const TiledSegment &was = before_exit[i];
        assert_true(restored[i].address == was.address && restored[i].size == was.size);
        assert_true(restored[i].space == was.space && restored[i].small == was.small);
        // A graph writes to free blocks too.
        assert_ok(mr_sim_write(rig.sim, 0, nullptr, was.address, was.size, 3));
    }
    size_t before = physical();
    into_pool();
    for (size_t i = 0; i < blocks.size(); i++)
        heap->allocate_at(blocks[i], sizes[i < 5 ? i : 2], DEFAULT);
    assert_int_equal(physical(), before);
    heap->free(written(4 * BIG, DEFAULT, 4));
    heap->pools(0).end_route(GRAPHS);
    expect(DEFAULT, blocks[1], sizes[1], 3);
    expect(DEFAULT, other, BIG, 2);
}

void a_segment_that_cannot_be_restored_can_be_tried_again(void ** /*state*/)
{
    skip_unless(!rig_on("hip"));
    const uintptr_t far = MR_SIM_ADDRESS_HIGH - 64 * BIG;
    const SavedSegment holed{far, 8 * BIG, false, {{0, BIG}, {2 * BIG, BIG}}};
    auto attempt = [](PoolId id, const SavedSegment &saved) {
        return status_of([&] { restore_segment(*heap, DEFAULT, id, saved); });
    };
    void *live = heap->allocate(BIG, DEFAULT);
    assert_int_equal(attempt({}, {number(live), BIG, false, {{0, BIG}}}), MOOR_ERR_ADDRESS_TAKEN);
    assert_int_equal(attempt({}, {far + 512, BIG, false, {}}), MOOR_ERR_BAD_ALIGNMENT);
    assert_int_equal(attempt({}, {far, BIG, false, {{BIG, BIG}}}), MOOR_ERR_INVALID);
    assert_int_equal(attempt(GRAPHS, holed), MOOR_ERR_INVALID);
    heap->pools(0).acquire(GRAPHS);
    assert_int_equal(attempt(GRAPHS, {number(live), BIG, false, {}}), MOOR_ERR_ADDRESS_TAKEN);
    heap->free(live);

    heap->set_limit(0, BIG + BIG / 2);
    assert_int_equal(attempt(GRAPHS, holed), MOOR_ERR_OUT_OF_MEMORY);
    heap->pools(0).release(GRAPHS);
    heap->empty_cache({});
    assert_int_equal(physical(), 0);
    heap->set_limit(0, std::nullopt);
    heap->pools(0).acquire(GRAPHS);
    assert_int_equal(attempt(GRAPHS, holed), MOOR_OK);
    assert_ok(mr_sim_write(rig.sim, 0, nullptr, far + 2 * BIG, BIG, 1));
}

void *workspace_of(const Stream &stream)
{
    Tags::exempt = true;
    void *workspace = written(32 * MIB, stream, 1);
    Tags::exempt = false;
    return workspace;
}

void workspaces_stay_awake_and_last_as_long_as_their_graphs(void ** /*state*/)
{
    skip_unless(is_paged());
    Stream stream = new_stream();
    void *captured = nullptr;
    Tags::open(1, "weights");
    scopes = {1};
    void *eager = workspace_of(stream);
    mr_sim_graph *graph = capture({stream}, [&] {
        captured = workspace_of(stream);
        heap->free(written(BIG, stream, 2));
    });
    Tags::close(1);
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, stream.native));
    assert_true(moor_sleep(context, "weights", 0) == MOOR_OK && physical() < 2 * BIG);
    for (void *workspace : {eager, captured}) {
        expect(stream, workspace, 32 * MIB, 1);
        heap->free(workspace);
    }
    assert_ok(moor_wake(context, "weights"));

    heap->empty_cache({});
    void *later = written(BIG, stream, 3);
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, stream.native));
    expect(stream, later, BIG, 3);
    heap->free(later);
    mr_sim_graph_destroy(rig.sim, graph);
    heap->pools(0).release(GRAPHS);
    heap->empty_cache({});
    assert_int_equal(physical(), 0);
}

void *raw_memory(const Stream &stream)
{
    Tags::raw = true;
    void *memory = written(MIB, stream, 1);
    Tags::raw = false;
    return memory;
}

void raw_memory_stays_awake_unless_it_is_a_graphs_scratch(void ** /*state*/)
{
    skip_unless(is_paged());
    constexpr PoolId TAGGED{0, 1};
    constexpr PoolId PLAIN{0, 2};
    Stream stream = new_stream();
    auto within = [&](PoolId id) {
        heap->pools(0).begin_route(id, [](void *) { return true; });
        void *memory = raw_memory(stream);
        heap->pools(0).end_route(id);
        return memory;
    };
    void *scratch = nullptr;
    Tags::open(1, "weights");
    scopes = {1};
    std::vector<void *> lasting{raw_memory(stream), within(TAGGED)};
    mr_sim_graph *graph = capture({stream}, [&] { scratch = raw_memory(stream); });
    Tags::close(1);
    lasting.push_back(within(TAGGED));
    assert_true(heap->find(scratch).pool->id == GRAPHS);
    assert_true(heap->find(within(PLAIN)).pool->id == PLAIN);
    assert_ok(moor_sleep(context, "weights", MOOR_SLEEP_DROP));
    for (void *memory : lasting)
        expect(stream, memory, MIB, 1);
    mr_sim_graph_destroy(rig.sim, graph);
}

void a_pool_with_a_tag_does_not_help_out(void ** /*state*/)
{
    skip_unless(is_paged());
    Pools &pools = heap->pools(0);
    Tags::open(1, "weights");
    scopes = {1};
    pools.begin_route(GRAPHS, [](void *) { return true; });
    pools.set_overflow(GRAPHS, true);
    heap->free(written(BIG, DEFAULT, 1));
    pools.end_route(GRAPHS);
    Tags::close(1);
    heap->set_limit(0, physical());
    assert_int_equal(status_of([] { heap->allocate(BIG, DEFAULT); }), MOOR_ERR_OUT_OF_MEMORY);
}

void *filled(Pinned &pinned, uint64_t tag)
{
    void *block = pinned.allocate(MIB, DEFAULT);
    mr_sim_host_write(rig.sim, number(block), MIB, tag);
    return block;
}

void pinned_blocks_wait_for_their_streams(void ** /*state*/)
{
    Pinned pinned(*heap);
    int elsewhere = 0;
    assert_false(pinned.use(&elsewhere, DEFAULT));
    for (const Stream &reader :
         {DEFAULT, new_stream(), new_stream(false), Stream{1, nullptr, false}}) {
        void *block = filled(pinned, 1);
        expect(reader, block, MIB, 1);
        assert_true(pinned.use(static_cast<char *>(block) + 100, reader));
        pinned.free(block);
        void *others[] = {filled(pinned, 2), filled(pinned, 2), filled(pinned, 2)};
        for (void *other : others)
            pinned.free(other);
    }
    assert_int_equal(pinned.statistics().blocks.removed, 16);
    pinned.empty_cache();
    assert_int_equal(pinned.statistics().reserved.current, 0);
}

void pinned_blocks_wait_for_moorages_own_copies(void ** /*state*/)
{
    Pinned pinned(*heap);
    Stream reader = new_stream();
    void *block = filled(pinned, 1);
    expect(reader, block, MIB, 1);
    assert_int_equal(moor_use(heap->context(), block, heap->streams().resolve(reader)), MOOR_OK);
    pinned.free(block);
    for (void *other : {filled(pinned, 2), filled(pinned, 2), filled(pinned, 2)})
        pinned.free(other);
}

void pinned_blocks_are_aligned_for_direct_io(void ** /*state*/)
{
    Pinned pinned(*heap);
    uint64_t seed = 1;
    void *first = pinned.allocate(8 * MIB, DEFAULT);
    assert_int_equal(pinned.statistics().reserved.current, 8 * MIB);
    pinned.free(first);
    for (int turn = 0; turn < 300; turn++) {
        size_t size = 1 + test_below(&seed, size_t{2} << test_below(&seed, 20));
        void *block = pinned.allocate(size, DEFAULT);
        assert_int_equal(number(block) % (size >= 4096 ? 4096 : 512), 0);
        if (turn % 3 == 0)
            pinned.free(block);
    }
}

void a_threads_pool_counts_as_a_capture_only_once_it_is_one(void ** /*state*/)
{
    Pinned pinned(*heap);
    Stream stream = new_stream();
    mr_sim_graph *graph = nullptr;
    heap->pools(0).begin_route(GRAPHS, [](void *) { return true; });
    void *block = filled(pinned, 1);
    assert_true(pinned.use(block, stream));
    pinned.free(block);
    pinned.empty_cache();
    assert_int_equal(pinned.statistics().reserved.current, 0);

    heap->free(written(BIG, DEFAULT, 1));
    assert_ok(mr_sim_capture_begin(rig.sim, 0, stream.native));
    heap->free(written(BIG, stream, 2));
    heap->empty_cache({});
    assert_ok(mr_sim_capture_end(rig.sim, 0, stream.native, &graph));
    assert_status(moor_device_capture_end(context, 0), MOOR_OK);
    mr_sim_graph_destroy(rig.sim, graph);
}

void a_graph_keeps_the_pinned_blocks_that_it_uses(void ** /*state*/)
{
    Pinned pinned(*heap);
    Stream stream = new_stream();
    void *block = filled(pinned, 1);
    pinned.begin_capture(GRAPHS, [&](const Stream &each) { return each.native == stream.native; });
    mr_sim_graph *graph = capture({stream}, [&] {
        expect(stream, block, MIB, 1);
        assert_true(pinned.use(block, stream));
    });
    pinned.end_capture(GRAPHS);
    pinned.free(block);
    pinned.empty_cache();
    pinned.free(filled(pinned, 2));
    assert_ok(mr_sim_graph_launch(rig.sim, graph, 0, new_stream().native));
    pinned.release(GRAPHS);
    mr_sim_graph_destroy(rig.sim, graph);
    pinned.free(filled(pinned, 3));
    pinned.empty_cache();
    assert_int_equal(pinned.statistics().reserved.current, 0);
}

void threads_allocate_while_another_looks(void ** /*state*/)
{
    std::vector<std::thread> threads;
    auto gather = []() -> Context { return std::make_shared<int>(); };
    for (uint64_t each = 1; each <= 3; each++) {
        threads.emplace_back([seed = each, stream = new_stream()]() mutable {
            for (size_t step = 0; step < 1000; step++)
                heap->free(written(1 + test_below(&seed, 8 * MIB), stream, step));
        });
    }
    for (size_t step = 0; step < 50; step++) {
        heap->configure_history({step % 2 == 0, gather, Detail::FREES, 10, 0}, false);
        heap->pools(0).begin_route(GRAPHS, [](void *) { return false; });
        heap->snapshot(0, {});
        heap->pools(0).end_route(GRAPHS);
        heap->pools(0).release(GRAPHS);
        heap->empty_cache({});
        assert_true(heap->history().entries(0).size() <= 10);
    }
    for (std::thread &thread : threads)
        thread.join();
    assert_int_equal(heap->statistics(0).live[ALL].blocks.removed, 3000);
    assert_int_equal(heap->allocated(0), 0);
}

void pools_become_unsplit_while_another_thread_looks(void ** /*state*/)
{
    std::atomic<bool> done{false};
    heap->free(written(MIB, DEFAULT, 1));
    std::thread looking([&] {
        while (!done)
            heap->statistics(0);
    });
    size_t refusals = 0;
    for (PoolId id{0, 1}; id.second <= 100; id.second++) {
        heap->pools(0).acquire(id);
        std::this_thread::sleep_for(std::chrono::microseconds(50));
        refusals += status_of([&] { heap->pools(0).set_unsplit(id, {}); }) != MOOR_OK;
    }
    done = true;
    looking.join();
    assert_int_equal(refusals, 0);

    auto unsplit = [] { heap->pools(0).set_unsplit(GRAPHS, {}); };
    heap->pools(0).begin_route(GRAPHS, [](void *) { return true; });
    assert_int_equal(status_of(unsplit), MOOR_ERR_BUSY);
    heap->allocate(MIB, DEFAULT);
    heap->pools(0).end_route(GRAPHS);
    assert_int_equal(status_of(unsplit), MOOR_ERR_BUSY);
}

size_t pinned_bytes(Pinned &pinned, PoolId id, bool allocated)
{
    size_t sum = 0;
    for (const PinnedSegment &segment : pinned.segments())
        sum += segment.pool == id && segment.allocated == allocated ? segment.size : 0;
    return sum;
}

void a_capture_reuses_the_pinned_blocks_that_no_work_has_used(void ** /*state*/)
{
    Pinned pinned(*heap);
    pinned.begin_capture(GRAPHS, [](const Stream &) { return true; });
    void *first = filled(pinned, 1);
    pinned.free(first);
    assert_int_equal(status_of([&] { pinned.free(first); }), MOOR_ERR_UNKNOWN_POINTER);
    assert_ptr_equal(filled(pinned, 2), first);
    assert_true(pinned.use(first, DEFAULT));
    pinned.free(first);
    void *second = filled(pinned, 3);
    assert_ptr_not_equal(second, first);
    pinned.end_capture(GRAPHS);
    pinned.release(GRAPHS);
    pinned.free(second);
    assert_int_equal(pinned.statistics().blocks.current, 0);
}

void a_thread_routes_its_pinned_blocks_to_a_pool(void ** /*state*/)
{
    constexpr PoolId OUTER{0, 1};
    constexpr PoolId INNER{0, 2};
    Pinned pinned(*heap);
    PinnedPools &pools = pinned.pools();
    for (PoolId id : {OUTER, INNER}) {
        assert_int_equal(status_of([&] { pools.begin_route(id); }), MOOR_ERR_INVALID);
        pools.create(id);
        pools.begin_route(id);
        assert_int_equal(status_of([&] { pools.create(id); }), MOOR_ERR_INVALID);
    }
    assert_int_equal(status_of([&] { pools.end_route(OUTER); }), MOOR_ERR_INVALID);
    assert_int_equal(status_of([&] { pinned.begin_capture(OUTER, nullptr); }), MOOR_ERR_INVALID);
    void *inner = filled(pinned, 1);
    pools.end_route(INNER);
    std::thread([&] {
        pinned.free(inner);
        assert_ptr_not_equal(filled(pinned, 2), inner);
        pools.begin_route(INNER);
        assert_ptr_equal(filled(pinned, 3), inner);
        pinned.free(inner);
    }).join();
    void *outer = filled(pinned, 4);
    assert_true(pinned_bytes(pinned, {}, true) == MIB && pinned_bytes(pinned, OUTER, true) == MIB);

    assert_true(pinned.uses(OUTER) == 2 && pinned.uses(INNER) == 1 && pools.retain(INNER));
    pinned.release(INNER);
    assert_true(pinned_bytes(pinned, INNER, false) >= MIB);
    pinned.release(INNER);
    assert_true(pinned_bytes(pinned, INNER, false) == 0 && !pools.retain(INNER));
    pinned.release(OUTER);
    pools.end_route(OUTER);
    pinned.free(outer);
    pinned.empty_cache();
    assert_int_equal(pinned.statistics().reserved.current, pinned_bytes(pinned, {}, false) + MIB);
    for (unsigned turn = 3; turn < 20; turn++) {
        pools.create({0, turn});
        pools.begin_route({0, turn});
        pinned.free(filled(pinned, 5));
        pools.end_route({0, turn});
        pinned.release({0, turn});
    }
    assert_int_equal(pools.list().size(), 3);
}

void the_newer_of_a_capture_and_a_route_has_the_pinned_blocks(void ** /*state*/)
{
    constexpr PoolId HOST{0, 1};
    Pinned pinned(*heap);
    pinned.pools().create(HOST);
    pinned.pools().begin_route(HOST);
    pinned.begin_capture(GRAPHS, [](const Stream &) { return true; });
    filled(pinned, 1);
    assert_int_equal(pinned_bytes(pinned, HOST, true), 0);
    pinned.pools().begin_route(HOST);
    void *block = filled(pinned, 2);
    assert_int_equal(pinned_bytes(pinned, HOST, true), MIB);
    pinned.pools().end_route(HOST);
    pinned.end_capture(GRAPHS);
    pinned.free(block);
    assert_ptr_not_equal(filled(pinned, 3), block);
    pinned.pools().end_route(HOST);
}

void pinned_memory_has_a_history_of_its_own(void ** /*state*/)
{
    Pinned pinned(*heap);
    char foreign[1024];
    void *unseen = pinned.allocate(100, DEFAULT);
    pinned.history().configure({true, [] { return std::make_shared<int>(); }, Detail::FREES, 99, 0},
                               false);
    void *block = pinned.allocate(5000, DEFAULT);
    pinned.note_registered(foreign, sizeof foreign);
    size_t total = 0;
    for (const PinnedSegment &segment : pinned.segments()) {
        bool seen = segment.address == number(block) || segment.address == number(foreign);
        assert_int_equal(segment.allocated, seen || segment.address == number(unseen));
        assert_int_equal(segment.context != nullptr, seen);
        total += segment.size;
    }
    assert_int_equal(total, pinned.statistics().reserved.current + sizeof foreign);
    pinned.note_unregistered(foreign);
    pinned.note_unregistered(foreign);
    pinned.free(block);

    std::map<uintptr_t, std::vector<Action>> lives;
    for (const Entry &entry : pinned.history().entries(0))
        lives[entry.address].push_back(entry.action);
    const std::vector<Action> life{Action::SEGMENT_ALLOC, Action::ALLOC, Action::FREE_REQUESTED,
                                   Action::FREE_COMPLETED, Action::SEGMENT_FREE};
    assert_true(lives == (decltype(lives){{number(block), life}, {number(foreign), life}}));
    assert_true(heap->history().entries(0).empty());
}

void threads_use_host_pools_and_sources_while_another_looks(void ** /*state*/)
{
    Pinned pinned(*heap);
    pinned.history().configure({true, [] { return std::make_shared<int>(); }, Detail::FREES, 9, 0},
                               false);
    std::atomic<int> working{3};
    auto in_host_pools = [&](unsigned thread) {
        for (unsigned turn = 1; turn <= 40; turn++) {
            PoolId id{thread, turn};
            pinned.pools().create(id);
            pinned.pools().begin_route(id);
            void *block = pinned.allocate(5000 * size_t{turn}, DEFAULT);
            pinned.pools().end_route(id);
            pinned.release(id);
            pinned.free(block);
        }
        working--;
    };
    auto from_sources = [&] {
        for (PoolId id{0, 1}; id.second <= 40; id.second++) {
            heap->pools(0).acquire(id, drivers_source());
            heap->pools(0).begin_route(id, [owner = std::this_thread::get_id()](void *) {
                return std::this_thread::get_id() == owner;
            });
            heap->free(heap->allocate(MIB, DEFAULT));
            heap->pools(0).end_route(id);
            heap->pools(0).release(id);
            heap->pools(0).release(id);
        }
        working--;
    };
    std::thread threads[] = {std::thread(in_host_pools, 1), std::thread(in_host_pools, 2),
                             std::thread(from_sources)};
    for (size_t turn = 0; working != 0; turn++) {
        heap->set_limit(0, (64 + turn % 2) * BIG);
        heap->free(heap->allocate(MIB, DEFAULT));
        assert_ok(moor_tag_walk(
            context, [](void *, const moor_tag_use *) { return 0; }, nullptr));
        assert_true(pinned.statistics().blocks.current <= 2);
        pinned.segments();
        pinned.empty_cache();
    }
    for (std::thread &thread : threads)
        thread.join();
    pinned.empty_cache();
    heap->empty_cache({});
    assert_int_equal(pinned.statistics().reserved.current + heap->reserved(0), 0);
}

void nccls_hook_is_read_as_pytorch_reads_it(void ** /*state*/)
{
    const char *newer = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    const char *older = "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
    assert_int_equal(unsetenv(newer) | unsetenv(older), 0);
    assert_null(nccl_hook_variable());
    assert_int_equal(setenv(older, "Yes", 1), 0);
    assert_string_equal(nccl_hook_variable(), older);
    assert_int_equal(setenv(newer, "0", 1), 0);
    assert_null(nccl_hook_variable());
    assert_int_equal(setenv(newer, "1", 1), 0);
    assert_string_equal(nccl_hook_variable(), newer);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        CASE(statistics_and_snapshots_follow_a_random_program),
        CASE(so_does_the_history),
        CASE(recorded_streams_delay_reuse),
        CASE(a_block_outlives_an_external_stream),
        CASE(running_out_tries_spare_pools_and_collection),
        CASE(the_memory_fraction_covers_sources_too),
        CASE(the_history_says_who_emptied_the_cache),
        CASE(a_pool_with_a_source_gets_what_the_device_has_cached),
        CASE(blocks_keep_their_alignment_beside_another_librarys),
        CASE(a_graph_has_its_memory_to_itself),
        CASE(a_checkpoint_brings_blocks_back_to_their_addresses),
        CASE(a_checkpoint_brings_back_what_an_external_stream_captured),
        CASE(an_output_that_outlives_its_graph_waits_for_every_stream),
        CASE(a_capture_stays_announced_between_its_routes),
        CASE(a_capture_is_announced_on_every_device),
        CASE(trackers_hear_of_a_sources_segments_while_they_exist),
        CASE(peers_reach_received_tensors),
        CASE(a_tensor_dropped_during_a_capture_lets_go_of_its_sender),
        CASE(peers_are_granted_unasked_only_beside_another_library),
        CASE(a_pool_that_cannot_be_made_leaves_nothing_behind),
        CASE(a_block_can_be_annotated_and_put_back_at_its_address),
        CASE(blocks_and_graphs_sleep_with_the_threads_tag),
        CASE(workspaces_stay_awake_and_last_as_long_as_their_graphs),
        CASE(raw_memory_stays_awake_unless_it_is_a_graphs_scratch),
        CASE(a_pool_with_a_tag_does_not_help_out),
        CASE(pinned_blocks_wait_for_their_streams),
        CASE(pinned_blocks_wait_for_moorages_own_copies),
        CASE(pinned_blocks_are_aligned_for_direct_io),
        CASE(a_threads_pool_counts_as_a_capture_only_once_it_is_one),
        CASE(a_graph_keeps_the_pinned_blocks_that_it_uses),
        CASE(a_capture_reuses_the_pinned_blocks_that_no_work_has_used),
        CASE(a_thread_routes_its_pinned_blocks_to_a_pool),
        CASE(the_newer_of_a_capture_and_a_route_has_the_pinned_blocks),
        CASE(pinned_memory_has_a_history_of_its_own),
        CASE(a_later_process_restores_a_pool_at_its_addresses),
        CASE(a_segment_that_cannot_be_restored_can_be_tried_again),
        CASE(threads_allocate_while_another_looks),
        CASE(threads_use_host_pools_and_sources_while_another_looks),
        CASE(pools_become_unsplit_while_another_thread_looks),
        cmocka_unit_test(nccls_hook_is_read_as_pytorch_reads_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
