// CUDA's calls, in a program that knows nothing of Moorage. It is run under the preload too.
//   bench_interfaces_cuda cudaMalloc|cudaMallocAsync
#include "interfaces/rows.h"

namespace
{

using namespace bench;

class Malloc
{
  public:
    static void *allocate(size_t size)
    {
        void *pointer = nullptr;
        check(cudaMalloc(&pointer, size));
        return pointer;
    }

    static void free(const Block &block)
    {
        check(cudaFree(block.pointer));
    }
    static void statistics()
    {
        (void)free_device_bytes();
    }

    static void lookup(void *pointer)
    {
        cudaPointerAttributes attributes;
        check(cudaPointerGetAttributes(&attributes, pointer));
    }

    static void pin_and_unpin(const Block &host)
    {
        check(cudaHostRegister(host.pointer, host.size, cudaHostRegisterDefault));
        check(cudaHostUnregister(host.pointer));
    }

    static void copy(void *to, const void *from, size_t size)
    {
        check(cudaMemcpy(to, from, size, cudaMemcpyDefault));
        check(cudaStreamSynchronize(nullptr));
    }

    static void export_block(void *pointer, Handle &handle)
    {
        check(cudaIpcGetMemHandle(reinterpret_cast<cudaIpcMemHandle_t *>(handle.data()), pointer));
    }

    static void *open(const Handle &handle)
    {
        void *pointer = nullptr;
        check(cudaIpcOpenMemHandle(&pointer,
                                   *reinterpret_cast<const cudaIpcMemHandle_t *>(handle.data()),
                                   cudaIpcMemLazyEnablePeerAccess));
        return pointer;
    }

    static void close(void *pointer)
    {
        check(cudaIpcCloseMemHandle(pointer));
    }

  private:
    Streams started_ = first_streams(1); // so that an importer's context is there beforehand
};

// On the default pool, which is told never to release.
class Ordered
{
  public:
    Ordered()
    {
        uint64_t never = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool_, 0));
        check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &never));
        check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    }

    Ordered(const Ordered &) = delete;
    Ordered &operator=(const Ordered &) = delete;

    ~Ordered()
    {
        cudaMemPoolTrimTo(pool_, 0);
        cudaEventDestroy(event_);
        cudaFreeHost(saved_);
    }

    void *allocate(size_t size)
    {
        void *pointer = nullptr;
        check(cudaMallocAsync(&pointer, size, streams_[0]));
        return pointer;
    }

    void free(const Block &block)
    {
        check(cudaFreeAsync(block.pointer, streams_[0]));
    }
    void trim()
    {
        check(cudaMemPoolTrimTo(pool_, 0));
    }

    void use(void * /*pointer*/)
    {
        check(cudaEventRecord(event_, streams_[1]));
        check(cudaStreamWaitEvent(streams_[0], event_));
    }

    void statistics()
    {
        uint64_t bytes = 0;
        for (cudaMemPoolAttr each :
             {cudaMemPoolAttrUsedMemCurrent, cudaMemPoolAttrReservedMemCurrent})
            check(cudaMemPoolGetAttribute(pool_, each, &bytes));
    }

    // By hand, through pinned memory that is kept. The blocks come back at other addresses.
    void sleep(Blocks &blocks)
    {
        size_t size = blocks[0].size;
        if (saved_ == nullptr)
            check(cudaHostAlloc(reinterpret_cast<void **>(&saved_), blocks.size() * size, 0));
        for (size_t i = 0; i < blocks.size(); i++) {
            check(cudaMemcpyAsync(saved_ + i * size, blocks[i].pointer, size, cudaMemcpyDefault,
                                  streams_[0]));
            free(blocks[i]);
        }
        check(cudaStreamSynchronize(streams_[0]));
        trim();
    }

    void wake(Blocks &blocks)
    {
        size_t size = blocks[0].size;
        for (size_t i = 0; i < blocks.size(); i++) {
            blocks[i].pointer = allocate(size);
            check(cudaMemcpyAsync(blocks[i].pointer, saved_ + i * size, size, cudaMemcpyDefault,
                                  streams_[0]));
        }
        check(cudaStreamSynchronize(streams_[0]));
    }

  private:
    Streams streams_ = first_streams(2);
    cudaMemPool_t pool_ = nullptr;
    cudaEvent_t event_ = nullptr;
    char *saved_ = nullptr;
};

} // namespace

int main(int argc, char **argv)
{
    bool ordered = argc == 2 && std::string(argv[1]) == "cudaMallocAsync";
    return ordered ? Rows<Ordered>::serve() : Rows<Malloc>::serve();
}
