// What moorage.torch calls. Each returns NULL, or a message that lasts until the thread's next
// call.
#include "device_allocator.h"

#include <c10/core/TensorImpl.h>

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

MOOR_API const char *moorage_torch_set_exempt(int exempt)
{
    moorage_torch::Tags::exempt = exempt != 0;
    return nullptr;
}

MOOR_API const char *moorage_torch_check_movable(const c10::StorageImpl *storage)
{
    return attempt([=] { moorage_torch::needs_moving(*storage); });
}

MOOR_API const char *moorage_torch_move(c10::StorageImpl *storage)
{
    return attempt([=] { moorage_torch::move_storage(*storage); });
}

// Before CUDA starts.
MOOR_API const char *moorage_torch_start_offloading()
{
    return attempt([] {
        moorage_torch::offloading = true;
        moorage_torch::watch_saved_tensors();
    });
}

// A bit for each device that has ever run short.
MOOR_API const char *moorage_torch_short_devices(uint64_t *bits)
{
    moorage_torch::Process *started = moorage_torch::started_process;
    for (int index = 0; started != nullptr && index < started->heap.device_count(); index++) {
        const moorage_torch::Offload *offload = started->heap.offload(index);
        *bits |= uint64_t{offload != nullptr && offload->has_been_short()} << index;
    }
    return nullptr;
}

// For such a device.
MOOR_API const char *moorage_torch_report(int device, int step_ends,
                                          moorage_torch::StepReport *report)
{
    return attempt(
        [=] { *report = moorage_torch::heap().offload(device)->report(step_ends != 0); });
}

// 1 if the tensor has asked for RAM, 0 if not, and -1 if it cannot be replaced unnoticed.
MOOR_API const char *moorage_torch_place_of(c10::TensorImpl *tensor, int *place)
{
    return attempt([=] {
        moorage_torch::Block block = moorage_torch::heap().find(tensor->storage().data());
        bool alone =
            c10::raw::intrusive_ptr::use_count(tensor) == 1 && tensor->storage().use_count() == 1;
        *place =
            alone && block.address != nullptr && block.pool == nullptr ? int(block.in_ram) : -1;
    });
}

MOOR_API const char *moorage_torch_allocate_in_ram(int in_ram)
{
    moorage_torch::Heap::set_thread_in_ram(in_ram != 0);
    return nullptr;
}
}
