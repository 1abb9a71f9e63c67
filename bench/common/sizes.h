// Random block sizes.
#ifndef BENCH_COMMON_SIZES_H
#define BENCH_COMMON_SIZES_H

#include <cmath>
#include <cstddef>
#include <random>

namespace bench
{

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;
constexpr size_t GiB = 1024 * MiB;

using Random = std::mt19937_64;

inline size_t log_uniform(Random &random, size_t least, size_t most)
{
    double ratio = static_cast<double>(most) / static_cast<double>(least);
    double share = std::uniform_real_distribution<double>()(random);
    return static_cast<size_t>(static_cast<double>(least) * std::pow(ratio, share));
}

} // namespace bench

#endif
