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
        : allocator_(allocator), trace_(trace), blocks_(trace->slot_count)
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
                block = allocator_.allocate(event.size, event.stream);
                use(block, event);
            } else {
                allocator_.free(block, event.size, event.stream);
            }
        }
        return watch.seconds();
    }

    // Frees what the trace left live.
    void free_rest()
    {
        std::vector<const trace_event *> last(blocks_.size());
        for (const trace_event &event : trace_.events())
            last[event.slot] = &event;
        for (const trace_event *event : last) {
            if (event && event->action == TRACE_ALLOCATE)
                allocator_.free(blocks_[event->slot], event->size, event->stream);
        }
    }

  private:
    A &allocator_;
    const TraceFile &trace_;
    std::vector<void *> blocks_;
};

} // namespace bench

#endif
