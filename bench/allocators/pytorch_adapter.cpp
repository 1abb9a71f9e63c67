// Linked with the adapter into a shared library, as moorage.torch builds it.
#include "allocators/pytorch_adapter.h"

#include "glue/process.h"

void bench::install_adapter()
{
    moorage_torch::install_device_allocator();
}

void bench::treat_as_pooled(const Streams &streams)
{
    for (cudaStream_t stream : streams)
        moorage_torch::heap().streams().resolve({0, stream, true});
}
