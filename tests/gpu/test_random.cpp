// Seeded random programs over every kind of stream, with kernels checking each block's contents.
#include "support/fixtures.h"

#include <cstdio>

namespace
{

class Program
{
  public:
    Program(Fixture &fixture, unsigned seed, size_t largest)
        : fixture_(fixture), random_(seed), largest_(largest), streams_{fixture.attached_stream(),
                                                                        fixture.attached_stream(),
                                                                        fixture.raw_stream(),
                                                                        fixture.raw_stream(),
                                                                        LEGACY,
                                                                        PER_THREAD}
    {
        std::printf("        seed %u\n", seed);
    }

    void run()
    {
        for (int i = 0; i < STEPS; i++)
            step();
        while (!live_.empty())
            free_at_home(take_live());
        CHECK_THAT(take_wrong_words(), ==, 0U);
        moor_stats stats = fixture_.stats();
        CHECK_THAT(stats.blocks, ==, 0U);
        CHECK_THAT(stats.failed_allocations, ==, refused_);
        CHECK_THAT(refused_, <, granted_);
    }

    uint64_t refused() const
    {
        return refused_;
    }

  private:
    static constexpr int STEPS = 4000;
    static constexpr size_t MOST_LIVE = 128;

    struct Live {
        Block block;
        Stream home;
    };

    void step()
    {
        unsigned roll = random_() % 1000;
        if (roll < 3)
            CHECK_OK(moor_pool_trim(fixture_.pool, random_() % 2 ? 0 : 4 * largest_));
        else if (roll < 80)
            // Streams must lag behind the host and each other, or no order would matter.
            queue_spin(any_stream().native, 1000);
        else if (random_() % MOST_LIVE >= live_.size())
            allocate();
        else if (roll < 300)
            use_elsewhere(live_[random_() % live_.size()]);
        else if (roll < 700)
            free_at_home(take_live());
        else
            free_elsewhere(take_live(), roll >= 950);
    }

    void allocate()
    {
        Stream home = any_stream();
        size_t size = log_uniform(random_, random_() % 2 ? 4 : largest_ / 64, largest_);
        void *pointer = nullptr;
        moor_status status = moor_alloc(fixture_.pool, size, home.moor, &pointer);
        if (status == MOOR_ERR_OUT_OF_MEMORY) {
            refused_++;
            return;
        }
        CHECK_OK(status);
        granted_++;
        live_.push_back({Fixture::stamp(pointer, size, home), home});
    }

    Stream read_elsewhere(const Live &live)
    {
        Stream reader = any_stream();
        order_after(reader, live.home);
        queue_verify(reader.native, live.block);
        return reader;
    }

    void use_elsewhere(const Live &live)
    {
        CHECK_OK(moor_use(fixture_.context, live.block.pointer, read_elsewhere(live).moor));
    }

    void free_at_home(const Live &live)
    {
        fixture_.verify_and_free(live.block, live.home);
    }

    void free_elsewhere(const Live &live, bool unknown)
    {
        Stream reader = read_elsewhere(live);
        // The free must cover this too, although the reader does not wait for it.
        queue_verify(live.home.native, live.block);
        moor_stream *named = unknown ? MOOR_STREAM_UNKNOWN : reader.moor;
        CHECK_OK(moor_free(fixture_.context, live.block.pointer, named));
    }

    Stream any_stream()
    {
        return streams_[random_() % streams_.size()];
    }

    Live take_live()
    {
        std::swap(live_[random_() % live_.size()], live_.back());
        Live live = live_.back();
        live_.pop_back();
        return live;
    }

    Fixture &fixture_;
    std::mt19937 random_;
    size_t largest_;
    std::vector<Stream> streams_;
    std::vector<Live> live_;
    uint64_t granted_ = 0;
    uint64_t refused_ = 0;
};

void run_without_limit(Fixture &fixture, unsigned seed, size_t largest)
{
    Program program(fixture, seed, largest);
    program.run();
    CHECK_THAT(program.refused(), ==, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void with_each_slack()
{
    unsigned seed = 1;
    for (size_t slack : {size_t{0}, MiB, MOOR_SLACK_NEVER_WAIT}) {
        Fixture fixture(slack);
        run_without_limit(fixture, seed++, 128 * MiB);
        CHECK_THAT(fixture.stats().pages_moved, >, 0U);
    }
}

// About 1.4 GiB is live, so this limit is met again and again.
void under_a_limit()
{
    constexpr size_t LIMIT = 1536 * MiB;
    for (unsigned seed : {11U, 12U}) {
        Fixture fixture;
        CHECK_OK(moor_pool_set_limit(fixture.pool, LIMIT));
        Program(fixture, seed, 128 * MiB).run();
        CHECK_THAT(fixture.stats().peak_reserved, <=, LIMIT);
        CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
    }
}

void on_a_segmented_pool()
{
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.policy = MOOR_POLICY_SEGMENTED;
    fixture.use_new_pool(options);
    run_without_limit(fixture, 21, 32 * MiB);
}

void on_a_fixed_pool()
{
    Fixture fixture;
    moor_pool_options options = MOOR_POOL_OPTIONS_INIT;
    options.size = 512 * MiB;
    fixture.use_new_pool(options);
    Program(fixture, 31, 32 * MiB).run();
}

void on_pinned_memory()
{
    Fixture fixture;
    fixture.use_default_pool(MOOR_PINNED);
    run_without_limit(fixture, 41, MiB);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(with_each_slack),
                          CASE(under_a_limit),
                          CASE(on_a_segmented_pool),
                          CASE(on_a_fixed_pool),
                          CASE(on_pinned_memory),
                      });
}
