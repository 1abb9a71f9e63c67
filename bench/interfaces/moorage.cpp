// Moorage's C calls.
//   bench_interfaces attached|raw
#include "common/heap.h"
#include "interfaces/rows.h"

#include <moorage/copy.h>
#include <moorage/host.h>
#include <moorage/share.h>
#include <moorage/sleep.h>
#include <moorage/stream.h>

namespace
{

using namespace bench;

template <bool raw>
class Moorage
{
  public:
    Moorage()
    {
        check(moor_pool_default(context_, MOOR_DEVICE, 0, &pool_));
    }

    void *allocate(size_t size)
    {
        return heap_.allocate(size, own_);
    }
    void free(const Block &block)
    {
        heap_.free(block.pointer, own_);
    }
    void use(void *pointer)
    {
        check(moor_use(context_, pointer, other_));
    }
    void trim()
    {
        check(moor_pool_trim(pool_, 0));
    }
    void statistics()
    {
        (void)heap_.stats();
    }

    void lookup(void *pointer)
    {
        moor_info info = MOOR_INFO_INIT;
        check(moor_lookup(context_, pointer, 1, &info));
    }

    void pin_and_unpin(const Block &host)
    {
        check(moor_host_register(context_, host.pointer, host.size, 0, nullptr));
        check(moor_host_unregister(context_, host.pointer, host.size));
    }

    void copy(void *to, const void *from, size_t size)
    {
        check(moor_copy_async(context_, to, from, size, own_));
        check(cudaStreamSynchronize(natives_[0]));
    }

    void export_block(void *pointer, Handle &handle)
    {
        check(moor_export(context_, pointer, reinterpret_cast<moor_ticket *>(handle.data())));
    }

    void *open(const Handle &handle)
    {
        void *pointer = nullptr;
        check(moor_import(context_, reinterpret_cast<const moor_ticket *>(handle.data()), 0,
                          &pointer, nullptr));
        return pointer;
    }

    void close(void *pointer)
    {
        check(moor_unimport(context_, pointer));
    }

    void sleep(Blocks & /*blocks*/)
    {
        check(moor_pool_tag(pool_, "weights"));
        check(moor_sleep(context_, "weights", 0));
    }

    void wake(Blocks & /*blocks*/)
    {
        check(moor_wake(context_, "weights"));
    }

  private:
    moor_stream *wrap(cudaStream_t native)
    {
        moor_stream *stream = moor_stream_raw(native);
        if (!raw)
            check(moor_stream_attach(context_, 0, native, &stream));
        return stream;
    }

    Streams natives_ = first_streams(2);
    Heap heap_{"cuda"};
    moor_context *context_ = heap_.context();
    moor_pool *pool_ = nullptr;
    moor_stream *own_ = wrap(natives_[0]);
    moor_stream *other_ = wrap(natives_[1]);
};

} // namespace

int main(int argc, char **argv)
{
    bool raw = argc == 2 && std::string(argv[1]) == "raw";
    return raw ? Rows<Moorage<true>>::serve() : Rows<Moorage<false>>::serve();
}
