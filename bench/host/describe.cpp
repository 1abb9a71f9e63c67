// bench_describe TRACE: the facts that turn an allocator's bytes and seconds into ratios.
#include "common/report.h"
#include "common/trace_file.h"

#include <set>

int main(int argc, char **argv)
{
    return bench::report_failures([&] {
        if (argc != 2)
            throw std::invalid_argument("usage: bench_describe TRACE");
        bench::TraceFile trace(argv[1]);
        std::set<unsigned> streams;
        for (const trace_event &event : trace.events())
            streams.insert(event.stream);
        bench::Report()
            .add("events", trace->event_count)
            .add("streams", streams.size())
            .add("peak_live", trace->peak_live_bytes)
            .print();
    });
}
