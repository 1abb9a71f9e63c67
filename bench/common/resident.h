// The RAM that the process occupies, as the kernel counts it.
#ifndef BENCH_COMMON_RESIDENT_H
#define BENCH_COMMON_RESIDENT_H

#include <fstream>
#include <stdexcept>
#include <unistd.h>

namespace bench
{

inline double resident_bytes()
{
    double mapped_pages = 0;
    double resident_pages = 0;
    if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages))
        throw std::runtime_error("cannot read /proc/self/statm");
    return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

} // namespace bench

#endif
