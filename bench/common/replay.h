// The one replay loop. It is a template so that the harness adds no indirect call to any allocator.
#ifndef BENCH_COMMON_REPLAY_H
#define BENCH_COMMON_REPLAY_H

#include "allocators/allocator.h"
#include "common/timing.h"
#include "common/trace_file.h"

#include <vector>

namespace bench
{

template <Allocator A>
class Replay
{
  public:
    Replay(A &allocator, const TraceFile &trace)
        : allocator_(allocator), trace_(trace), blocks_(trace->slot_count),
          played_(trace->event_count)
    {
    }

    // Gives the seconds that the host spent. Calls use(block, event) after each allocation.
    template <class Use>
    double run(Use use)
    {
        Stopwatch watch;
        for (const trace_event &event : trace_.events()) {
            void *&block = blocks_[event.slot];
            if (event.action == TRACE_ALLOCATE) {
                block = allocate(event);
                use(block, event);
            } else {
                allocator_.free(block, event.size, event.stream);
            }
        }
        return watch.seconds();
    }

    // Frees what the trace left live, at its end or at an allocation that failed.
    void free_rest()
    {
        std::vector<const trace_event *> last(blocks_.size());
        for (const trace_event &event : trace_.events().first(played_))
            last[event.slot] = &event;
        for (const trace_event *event : last) {
            if (event && event->action == TRACE_ALLOCATE)
                allocator_.free(blocks_[event->slot], event->size, event->stream);
        }
    }

  private:
    // Counting only at a failure costs the timed loop nothing.
    void *allocate(const trace_event &event)
    {
        try {
            return allocator_.allocate(event.size, event.stream);
        } catch (...) {
            played_ = static_cast<size_t>(&event - trace_->events);
            throw;
        }
    }

    A &allocator_;
    const TraceFile &trace_;
    std::vector<void *> blocks_;
    size_t played_;
};

} // namespace bench

#endif
