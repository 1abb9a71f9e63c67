// The clock, and threads that start measuring at the same moment.
#ifndef BENCH_COMMON_TIMING_H
#define BENCH_COMMON_TIMING_H

#include <barrier>
#include <chrono>
#include <future>
#include <vector>

namespace bench
{

class Stopwatch
{
  public:
    double seconds() const
    {
        return std::chrono::duration<double>(Clock::now() - start_).count();
    }

  private:
    using Clock = std::chrono::steady_clock;
    Clock::time_point start_ = Clock::now();
};

// Each thread calls warm_up(index), waits for the others, then calls measure(index).
// Gives the mean of what measure returned, or rethrows a thread's failure.
template <class WarmUp, class Measure>
double mean_over_threads(unsigned threads, WarmUp warm_up, Measure measure)
{
    std::barrier start(threads);
    std::vector<std::future<double>> results;
    for (unsigned index = 0; index < threads; index++) {
        results.push_back(std::async(std::launch::async, [&, index] {
            try {
                warm_up(index);
            } catch (...) {
                start.arrive_and_drop();
                throw;
            }
            start.arrive_and_wait();
            return measure(index);
        }));
    }
    double sum = 0;
    for (auto &result : results)
        sum += result.get();
    return sum / threads;
}

} // namespace bench

#endif
