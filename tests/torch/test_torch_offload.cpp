// Saved activations leave and return on the model, which checks every byte and every order.
#include "fixture.h"

#include <list>
#include <random>
#include <thread>
#include <utility>

using namespace moorage_torch;

namespace
{

constexpr size_t LAYER = 8 * MIB;
constexpr size_t CARD = 40 * LAYER;

moor_pool *pool;
std::atomic<uint64_t> tags;

struct Storage {
    Storage(size_t bytes, const Stream &on)
        : size(bytes), stream(on), tag(++tags), block(written(bytes, on, tag))
    {
    }
    Storage(const Storage &) = delete;
    Storage &operator=(const Storage &) = delete;
    ~Storage() // NOLINT(bugprone-exception-escape): a failed free ends the test
    {
        heap->free(block);
    }

    size_t size;
    Stream stream;
    uint64_t tag;
    void *block;
};

using Tensor = std::shared_ptr<Storage>;

Tensor computed(size_t size = LAYER, const Stream &stream = DEFAULT)
{
    return std::make_shared<Storage>(size, stream);
}

Offload &offload()
{
    return *heap->offload(0);
}

class Kept final : public Saved
{
  public:
    explicit Kept(const Tensor &tensor) : tensor_(tensor), watched_(heap->watching_saves())
    {
        if (watched_)
            offload().save(*this, tensor.get(), tensor->size, tensor->stream, false);
    }
    Kept(const Kept &) = delete;
    Kept &operator=(const Kept &) = delete;
    ~Kept()
    {
        offload().forget(*this);
    }

    // Reads it, as a kernel of the backward pass does.
    Tensor unpack(const Stream *reader = nullptr)
    {
        const Stream &stream = reader != nullptr ? *reader : tensor_->stream;
        Tensor ready = watched_ ? nullptr : tensor_;
        if (watched_)
            offload().unpack(*this, stream, [&] { ready = tensor_; });
        expect(stream, ready->block, ready->size, ready->tag);
        return ready;
    }

    bool away() const
    {
        return tensor_->block == nullptr;
    }

  private:
    void *private_block(const void * /*storage*/, size_t tensors) const override
    {
        return tensor_.use_count() == long(tensors) ? tensor_->block : nullptr;
    }

    void vacate() override
    {
        heap->free(std::exchange(tensor_->block, nullptr));
    }

    void *refill(size_t size, const Stream &stream) override
    {
        return tensor_->block = heap->allocate(size, stream);
    }

    Tensor tensor_;
    bool watched_;
};

using Graph = std::list<Kept>;

void open_card(size_t spill = 2 * CARD)
{
    assert_ok(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    assert_ok(moor_pool_set_spill(pool, spill));
    heap->set_limit(0, CARD);
}

Graph forward(size_t layers, size_t size = LAYER, const Stream &stream = DEFAULT)
{
    Graph graph;
    for (size_t i = 0; i < layers; i++)
        graph.emplace_back(computed(size, stream));
    return graph;
}

size_t count_away(const Graph &graph)
{
    return std::count_if(graph.begin(), graph.end(), [](const Kept &kept) { return kept.away(); });
}

// Returns how many were still away when they were needed.
size_t backward(Graph &graph)
{
    size_t late = 0;
    for (; !graph.empty(); graph.pop_back()) {
        late += graph.back().away() ? 1 : 0;
        Tensor input = graph.back().unpack();
        computed(input->size, input->stream);
    }
    return late;
}

void train(size_t layers, size_t size = LAYER)
{
    Graph graph = forward(layers, size);
    backward(graph);
}

uint64_t copies()
{
    return mr_sim_count(rig.sim).calls_of[MR_SIM_OP_COPY];
}

void nothing_moves_while_the_job_fits(void ** /*state*/)
{
    open_card();
    Graph graph = forward(20);
    assert_false(heap->watching_saves());
    backward(graph);
    for (int step = 0; step < 3; step++)
        train(39);
    assert_int_equal(copies(), 0);
    assert_int_equal(stats_of(pool).peak_spilled, 0);
}

void only_the_shortage_leaves_and_it_returns_ahead_of_its_use(void ** /*state*/)
{
    open_card();
    train(50);
    train(50);
    for (int step = 0; step < 3; step++) {
        uint64_t before = copies();
        Graph graph = forward(20);
        // The gradient makes 51 layers, and the margin leaves room for 39.
        assert_int_equal(copies() - before, 12);
        assert_int_equal(count_away(graph), 0);
        graph.splice(graph.end(), forward(30));
        assert_true(graph.front().away());
        assert_int_equal(backward(graph), 0);
        assert_int_equal(copies() - before, 2 * 12);
    }
    assert_int_equal(offload().report(true).shortfall, 0);
    assert_int_equal(stats_of(pool).failed_allocations, 0);
    assert_int_equal(stats_of(pool).spilled_live, 0);
    heap->empty_cache({});
    assert_int_equal(stats_of(pool).spilled, 0);
}

void a_longer_batch_is_foreseen_and_the_next_step_moves_nothing(void ** /*state*/)
{
    open_card();
    train(50);
    for (int round = 0; round < 2; round++) {
        uint64_t before = copies();
        for (int step = 0; step < 12; step++)
            train(50, LAYER / 2);
        assert_int_equal(copies(), before);
        Graph graph = forward(20);
        assert_int_equal(copies() - before, 12);
        graph.splice(graph.end(), forward(30));
        assert_int_equal(backward(graph), 0);
    }
}

void what_the_program_holds_stays_and_pages_catch_the_rest(void ** /*state*/)
{
    open_card();
    Graph graph;
    std::vector<Tensor> held;
    for (int i = 0; i < 44; i++)
        graph.emplace_back(held.emplace_back(computed()));
    assert_int_equal(count_away(graph), 0);
    StepReport report = offload().report(true);
    assert_in_range(report.shortfall, 4 * LAYER, 5 * LAYER);
    assert_int_equal(report.stranded, 4 * LAYER);
    held.clear();
    backward(graph);
    computed();
    offload().report(true);
    computed(10 * LAYER);
    report = offload().report(true);
    assert_int_equal(report.shortfall + report.stranded, 0);
    assert_in_range(report.room, 29 * LAYER, 30 * LAYER);
}

// Its copy would not wait for that stream.
void what_another_stream_has_used_stays(void ** /*state*/)
{
    open_card();
    train(50);
    Stream other = new_stream();
    Tensor changed = computed();
    Graph graph;
    graph.emplace_back(changed);
    follow(other, DEFAULT);
    changed->tag = ++tags;
    assert_ok(mr_sim_write(rig.sim, 0, other.native, number(changed->block), LAYER, changed->tag));
    heap->use(changed->block, other);
    changed = nullptr;
    graph.splice(graph.end(), forward(49));
    assert_false(graph.front().away());
    follow(DEFAULT, other);
    backward(graph);
}

void the_setting_bounds_the_copies_too(void ** /*state*/)
{
    open_card(8 * LAYER);
    Graph graph = forward(46);
    assert_int_equal(status_of([] { forward(3); }), MOOR_ERR_OUT_OF_MEMORY);
    assert_int_equal(stats_of(pool).peak_spilled, 8 * LAYER);
    assert_int_equal(stats_of(pool).failed_allocations, 1);
    backward(graph);
    assert_int_equal(stats_of(pool).blocks, 0);
}

void pytorch_gives_up_what_it_can_before_anything_spills(void ** /*state*/)
{
    open_card();
    collectable = heap->allocate(CARD, DEFAULT);
    heap->allocate(CARD, DEFAULT);
    assert_int_equal(stats_of(pool).peak_spilled, 0);
}

void all_returns_and_stays_for_a_capture(void ** /*state*/)
{
    open_card();
    Graph graph = forward(45);
    assert_true(count_away(graph) >= 5);
    offload().before_capture();
    computed();
    assert_int_equal(count_away(graph), 0);
    assert_true(offload().report(true).captured);
    backward(graph);
}

void a_block_that_asks_for_ram_leaves_the_card_to_others(void ** /*state*/)
{
    open_card();
    train(50);
    Heap::set_thread_in_ram(true);
    Tensor state = computed(20 * LAYER);
    Heap::set_thread_in_ram(false);
    uint64_t before = copies();
    train(30, LAYER / 2);
    assert_int_equal(copies(), before);
    assert_int_equal(offload().report(true).stranded, 0);
    assert_int_equal(stats_of(pool).spilled_live, 20 * LAYER);
}

// With storages that are saved twice, graphs that are kept or dropped, and readers on other
// streams.
void run_random_program(unsigned seed, const Stream &own, const Stream &other)
{
    std::mt19937 random(seed);
    for (int step = 0; step < 6; step++) {
        Graph graph;
        Tensor last;
        for (size_t layers = 20 + random() % 60; layers != 0; layers--) {
            if (!last || random() % 4 != 0)
                last = computed(512 * (1 + random() % (LAYER / 256)), own);
            graph.emplace_back(last);
        }
        last = nullptr;
        for (auto kept = graph.rbegin(); step % 3 == 1 && kept != graph.rend(); ++kept) {
            bool elsewhere = random() % 16 == 0;
            if (elsewhere)
                follow(other, own);
            kept->unpack(elsewhere ? &other : nullptr);
            follow(own, other);
        }
        if (random() % 4 != 0)
            backward(graph);
    }
}

void no_program_loses_a_byte(void ** /*state*/)
{
    open_card(8 * CARD);
    run_random_program(1, DEFAULT, new_stream());
    std::thread beside(run_random_program, 2, new_stream(), new_stream());
    run_random_program(3, new_stream(), DEFAULT);
    beside.join();
    assert_true(copies() > 100);
    assert_int_equal(stats_of(pool).blocks, 0);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        CASE(nothing_moves_while_the_job_fits),
        CASE(only_the_shortage_leaves_and_it_returns_ahead_of_its_use),
        CASE(a_longer_batch_is_foreseen_and_the_next_step_moves_nothing),
        CASE(what_the_program_holds_stays_and_pages_catch_the_rest),
        CASE(what_another_stream_has_used_stays),
        CASE(the_setting_bounds_the_copies_too),
        CASE(pytorch_gives_up_what_it_can_before_anything_spills),
        CASE(all_returns_and_stays_for_a_capture),
        CASE(a_block_that_asks_for_ram_leaves_the_card_to_others),
        CASE(no_program_loses_a_byte),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
