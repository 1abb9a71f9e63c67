// A loaded trace that frees itself.
#ifndef BENCH_COMMON_TRACE_FILE_H
#define BENCH_COMMON_TRACE_FILE_H

#include "trace/trace.h"

#include <span>
#include <stdexcept>
#include <string>

namespace bench
{

class TraceFile
{
  public:
    explicit TraceFile(const std::string &path)
    {
        trace_message error;
        if (!trace_load(path.c_str(), &trace_, &error))
            throw std::runtime_error(error.text);
    }

    TraceFile(const TraceFile &) = delete;
    TraceFile &operator=(const TraceFile &) = delete;

    ~TraceFile()
    {
        trace_destroy(&trace_);
    }

    const trace *operator->() const
    {
        return &trace_;
    }

    std::span<const trace_event> events() const
    {
        return {trace_.events, trace_.event_count};
    }

  private:
    trace trace_{};
};

} // namespace bench

#endif
