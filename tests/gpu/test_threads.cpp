// Threads on streams of their own share one pool, and an idle one strands nothing.
#include "support/fixtures.h"

#include <algorithm>
#include <future>

namespace
{

constexpr unsigned THREADS = 8;

void churn(const Fixture &fixture, Stream stream, unsigned seed)
{
    std::mt19937 random(seed);
    std::vector<Block> blocks(64);
    for (Block &block : blocks)
        block = fixture.filled(log_uniform(random, 256, 16 * MiB), stream);
    for (int step = 0; step < 1000; step++) {
        Block &block = blocks[random() % blocks.size()];
        fixture.verify_and_free(block, stream);
        block = fixture.filled(log_uniform(random, 256, 16 * MiB), stream);
    }
    for (const Block &block : blocks)
        fixture.verify_and_free(block, stream);
}

// Threads that churn on streams of every kind, and then stay alive without another call.
class Churners
{
  public:
    explicit Churners(Fixture &fixture)
    {
        std::shared_future<void> dismissed = dismissal_.get_future();
        for (unsigned index = 0; index < THREADS; index++) {
            Stream stream = PER_THREAD;
            if (index % 4 != 0)
                stream = index % 4 == 1 ? fixture.raw_stream() : fixture.attached_stream();
            std::packaged_task<void()> task([&, stream, index] { churn(fixture, stream, index); });
            churned_.push_back(task.get_future());
            threads_.push_back(
                std::async(std::launch::async, [dismissed, task = std::move(task)]() mutable {
                    task();
                    dismissed.wait();
                }));
        }
    }

    bool idle() const
    {
        auto ready = [](const std::future<void> &churned) {
            return churned.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
        };
        return std::all_of(churned_.begin(), churned_.end(), ready);
    }

    void wait_until_idle()
    {
        for (auto &churned : churned_)
            churned.get();
    }

  private:
    std::vector<std::future<void>> churned_;
    std::vector<std::future<void>> threads_;
    // Destroyed first, which ends the threads' wait before they are joined.
    std::promise<void> dismissal_;
};

void trim_reclaims_the_caches_of_idle_threads()
{
    Fixture fixture;
    Churners churners(fixture);
    churners.wait_until_idle();
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_THAT(fixture.stats().blocks, ==, 0U);
    CHECK_THAT(fixture.stats().cached, >, 0U);
    CHECK_THAT(fixture.reserved_after_trim(), ==, 0U);
}

void another_stream_takes_the_caches_of_idle_threads()
{
    Fixture fixture;
    Stream stream = fixture.attached_stream();
    Churners churners(fixture);
    churners.wait_until_idle();

    size_t reserved = fixture.stats().reserved;
    CHECK_OK(moor_pool_set_limit(fixture.pool, reserved));
    fixture.verify_and_free(fixture.filled(reserved / 4 * 3, stream), stream);
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

void trims_do_not_disturb_busy_threads()
{
    Fixture fixture;
    Churners churners(fixture);
    // Bounded, since each trim sends every thread back to the driver.
    for (int trims = 0; trims < 100 && !churners.idle(); trims++)
        CHECK_OK(moor_pool_trim(fixture.pool, 0));
    churners.wait_until_idle();
    CHECK_THAT(take_wrong_words(), ==, 0U);
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(trim_reclaims_the_caches_of_idle_threads),
                          CASE(another_stream_takes_the_caches_of_idle_threads),
                          CASE(trims_do_not_disturb_busy_threads),
                      });
}
