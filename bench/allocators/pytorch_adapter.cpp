// Linked with the adapter into a shared library, as moorage.torch builds it.
#include "allocators/pytorch_adapter.h"

#include "glue/process.h"

// Tags need more of PyTorch than its c10 libraries.
const moorage_torch::Scopes *moorage_torch::thread_scopes()
{
    return nullptr;
}

void bench::install_adapter()
{
    moorage_torch::install_device_allocator();
}

void bench::restart_adapter(const Streams &streams)
{
    using moorage_torch::Process;
    moor_context *context = nullptr;
    moorage_torch::check(moor_open(nullptr, &context));
    if (std::unique_ptr<Process> former{
            moorage_torch::started_process.exchange(new Process(context))})
        moorage_torch::check(moor_close(former->heap.context()));
    for (cudaStream_t stream : streams)
        moorage_torch::heap().streams().resolve({0, stream, true});
}
