// What Moorage itself occupies, on sim, where no driver adds memory of its own. One case a process,
// since memory that an earlier case freed would hide the growth.
//   bench_footprint blocks COUNT LEAST MOST   resident bytes a block, with log-uniform sizes
//   bench_footprint streams COUNT             bytes reserved for one 1 KiB block on each stream
#include "common/heap.h"
#include "common/report.h"
#include "common/resident.h"
#include "common/sizes.h"

#include <moorage/stream.h>

namespace
{

using namespace bench;

moor_stream *new_stream(const Heap &heap)
{
    moor_stream *stream = nullptr;
    check(moor_stream_create(heap.context(), 0, &stream));
    return stream;
}

Report bookkeeping(size_t count, size_t least, size_t most)
{
    Heap heap("sim");
    moor_stream *stream = new_stream(heap);
    Random random(1);
    double before = resident_bytes();
    for (size_t i = 0; i < count; i++)
        heap.allocate(log_uniform(random, least, most), stream);
    double growth = resident_bytes() - before;
    return Report().add("bytes_per_block", growth / static_cast<double>(heap.stats().blocks));
}

Report small_program(size_t streams)
{
    Heap heap("sim");
    for (size_t i = 0; i < streams; i++)
        heap.allocate(KiB, new_stream(heap));
    return Report().add("reserved", heap.stats().reserved);
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() == 4 && words[0] == "blocks")
            bookkeeping(std::stoul(words[1]), std::stoul(words[2]), std::stoul(words[3])).print();
        else if (words.size() == 2 && words[0] == "streams")
            small_program(std::stoul(words[1])).print();
        else
            throw std::invalid_argument("expected blocks COUNT LEAST MOST, or streams COUNT");
    });
}
