// A process that measures one allocator on request, so that its CUDA context is made only once.
// Every request gets a new, empty allocator. A request is a line of tab-separated words:
//   replay TRACE...   each trace in turn, freeing what is left in between
//   fit LIMIT WARM_UPS PASSES TRACE
//                     passes under a limit (0: none) after some without; a failure is an answer
//   churn THREADS
//   footprint STREAMS one 1 KiB block on each stream
#ifndef BENCH_COMMON_WORKER_H
#define BENCH_COMMON_WORKER_H

#include "common/churn.h"
#include "common/replay.h"
#include "common/report.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <optional>
#include <sstream>

namespace bench
{

template <Allocator A>
class Worker
{
  public:
    static int serve()
    {
        return report_failures([] {
            check(cudaSetDevice(0));
            // Keeps lazy symbol binding and the libraries' one-time set-up out of the first run.
            footprint(2);
            Report().add("version", A::version()).print();

            Worker worker;
            for (std::string line; std::getline(std::cin, line);)
                worker.answer(split(line)).print();
        });
    }

  private:
    using Words = std::vector<std::string>;

    static Words split(const std::string &line)
    {
        Words words;
        std::istringstream in(line);
        for (std::string word; std::getline(in, word, '\t');)
            words.push_back(word);
        return words;
    }

    Report answer(const Words &words)
    {
        if (words.size() >= 2 && words[0] == "replay")
            return replay({words.begin() + 1, words.end()});
        if (words.size() == 5 && words[0] == "fit")
            return fit(std::stoul(words[1]), std::stoul(words[2]), std::stoul(words[3]),
                       load(words[4]));
        if (words.size() == 2 && words[0] == "churn")
            return churn_rate(std::stoul(words[1]));
        if (words.size() == 2 && words[0] == "footprint")
            return footprint(std::stoul(words[1]));
        throw std::invalid_argument("expected replay, fit, churn or footprint, with its arguments");
    }

    Report replay(const Words &paths)
    {
        uint32_t stream_count = 0;
        for (const std::string &path : paths)
            stream_count = std::max(stream_count, load(path)->stream_count);
        Streams streams = first_streams(stream_count);
        let_driver_settle();

        long long free_before = free_device_bytes();
        std::vector<Report> passes;
        {
            A allocator(streams);
            for (const std::string &path : paths)
                passes.push_back(pass(allocator, load(path), free_before));
        }
        // Memory that outlived the allocator would give its next run a head start.
        long long unreturned = free_before - free_device_bytes();
        return Report().add("passes", passes).add("unreturned", unreturned);
    }

    static Report pass(A &allocator, const TraceFile &trace, long long free_before)
    {
        Replay<A> replay(allocator, trace);
        double seconds = replay.run([](void *, const trace_event &) {});
        Report report = describe(allocator.usage());
        report.add("seconds", seconds).add("driver_reserved", free_before - free_device_bytes());
        replay.free_rest();
        check(cudaDeviceSynchronize());
        return report;
    }

    static Report fit(size_t limit, size_t warm_ups, size_t passes, const TraceFile &trace)
    {
        A allocator(first_streams(trace->stream_count));
        std::optional<std::string> failure;
        for (size_t done = 0; done < warm_ups + passes && !failure; done++) {
            if (done == warm_ups && limit != 0)
                set_limit(allocator, limit);
            Replay<A> replay(allocator, trace);
            try {
                replay.run([](void *, const trace_event &) {});
            } catch (const std::exception &thrown) {
                failure = std::string(thrown.what()).substr(0, 500); // PyTorch adds a backtrace
            }
            replay.free_rest();
            check(cudaDeviceSynchronize());
        }
        Report report = describe(allocator.usage());
        return failure ? report.add("failure", *failure) : report;
    }

    static void set_limit(A &allocator, size_t limit)
    {
        if constexpr (requires { allocator.set_limit(limit); })
            allocator.set_limit(limit);
        else
            throw std::invalid_argument("this allocator takes no limit");
    }

    static Report churn_rate(unsigned threads)
    {
        A allocator(first_streams(threads));
        return Report().add("pairs_per_second", churn(allocator, threads));
    }

    static Report footprint(unsigned stream_count)
    {
        A allocator(first_streams(stream_count));
        std::vector<void *> blocks(stream_count);
        for (unsigned stream = 0; stream < stream_count; stream++)
            blocks[stream] = allocator.allocate(KiB, stream);
        Report report = describe(allocator.usage());
        for (unsigned stream = 0; stream < stream_count; stream++)
            allocator.free(blocks[stream], KiB, stream);
        return report;
    }

    const TraceFile &load(const std::string &path)
    {
        return traces_.try_emplace(path, path).first->second;
    }

    std::map<std::string, TraceFile> traces_;
};

} // namespace bench

#endif
