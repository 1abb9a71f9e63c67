// A thread's scopes, and moving a tensor under a tag.
#include "device_allocator.h"

#include <moorage/copy.h>

#include <ATen/ThreadLocalPythonObjects.h>

namespace moorage_torch
{
namespace
{

// PyTorch hands this state to the threads that run a backward pass. Holding no Python object, an
// entry needs no GIL.
using ThreadState = at::impl::ThreadLocalPythonObjects;
constexpr const char *KEY = "moorage.tags";

struct ScopesEntry : c10::SafePyObject {
    explicit ScopesEntry(Scopes given) : SafePyObject(nullptr, nullptr), scopes(std::move(given))
    {
    }

    Scopes scopes;
};

} // namespace

const Scopes *thread_scopes()
{
    if (!ThreadState::contains(KEY))
        return nullptr;
    return &static_cast<const ScopesEntry &>(*ThreadState::get(KEY)).scopes;
}

void set_thread_scopes(Scopes scopes)
{
    ThreadState::set(KEY, std::make_shared<ScopesEntry>(std::move(scopes)));
}

bool needs_moving(const c10::StorageImpl &storage)
{
    Block block = heap().find(storage.data());
    TORCH_CHECK(block.address != nullptr, "its memory is not PyTorch's own");
    if (block.pool != nullptr && block.pool->tag == Tags::innermost(thread_scopes()))
        return false;
    TORCH_CHECK(storage.data_ptr().get_deleter() == delete_block,
                "it has been sent to another process, or is a lazy clone");
    TORCH_CHECK(block.pool == nullptr || block.pool->id == PoolId{},
                "it lies in the pool of a graph or a MemPool");
    return true;
}

void move_storage(c10::StorageImpl &storage)
{
    if (!needs_moving(storage))
        return;
    c10::cuda::CUDAGuard guard(storage.device());
    c10::DataPtr fresh = caching::get()->allocate(storage.nbytes());
    c10::cuda::getCurrentCUDAStream().synchronize();
    check(moor_copy(heap().context(), fresh.get(), storage.data(), storage.nbytes()));
    storage.set_data_ptr_noswap(std::move(fresh));
}

} // namespace moorage_torch
