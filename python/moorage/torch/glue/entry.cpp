// What moorage.torch calls. Each returns NULL, or a message that lasts until the thread's next
// call.
#include "process.h"

namespace
{

template <class Call>
const char *attempt(Call call) noexcept
{
    thread_local std::string message;
    try {
        call();
        return nullptr;
    } catch (const c10::Error &failure) {
        message = failure.what_without_backtrace();
    } catch (const std::exception &failure) {
        message = failure.what();
    }
    return message.c_str();
}

} // namespace

extern "C" {

MOOR_API const char *moorage_torch_install()
{
    return attempt([] {
        auto *present = c10::cuda::CUDACachingAllocator::get();
        TORCH_CHECK(present->name() == "native",
                    "PyTorch's allocator has already been replaced, by ", present->name());
        TORCH_CHECK(!present->initialized(), "it is too late: PyTorch has already started CUDA");
        moorage_torch::refuse_nccl_hook();
        moorage_torch::install_device_allocator();
        moorage_torch::install_host_allocator();
    });
}

MOOR_API const char *moorage_torch_open_scope(uint64_t scope, const char *tag)
{
    return attempt([=] { moorage_torch::Tags::open(scope, tag); });
}

MOOR_API const char *moorage_torch_close_scope(uint64_t scope)
{
    return attempt([=] { moorage_torch::Tags::close(scope); });
}

MOOR_API const char *moorage_torch_set_scopes(const uint64_t *scopes, size_t count)
{
    return attempt([=] { moorage_torch::set_thread_scopes({scopes, scopes + count}); });
}

MOOR_API const char *moorage_torch_check_movable(const c10::StorageImpl *storage)
{
    return attempt([=] { moorage_torch::needs_moving(*storage); });
}

MOOR_API const char *moorage_torch_move(c10::StorageImpl *storage)
{
    return attempt([=] { moorage_torch::move_storage(*storage); });
}
}
