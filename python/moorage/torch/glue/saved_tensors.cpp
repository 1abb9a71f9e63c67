// Tells the offloading of what autograd saves. Autograd asks its engine for hooks at each save, on
// any thread. These come from there, and not from the thread's stack of hooks, so neither the
// program nor torch.func, torch.compile or checkpointing can tell that they exist.
#include "device_allocator.h"

#include <torch/csrc/autograd/engine.h>

namespace moorage_torch
{
namespace
{

namespace autograd = torch::autograd;

// A subclass, a sparse tensor or the like has other storages, or none.
bool is_plain(const at::Tensor &tensor)
{
    return tensor.is_cuda() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
           tensor.has_storage() && !tensor.key_set().has_any(c10::python_ks);
}

bool is_weight(const at::Tensor &tensor)
{
    return tensor.is_view() ? tensor._base().is_leaf() : tensor.is_leaf() && tensor.requires_grad();
}

class SavedTensor final : public autograd::SavedVariableHooks, Saved
{
  public:
    SavedTensor() = default;
    SavedTensor(const SavedTensor &) = delete;
    SavedTensor &operator=(const SavedTensor &) = delete;

    ~SavedTensor() override
    {
        try {
            if (offload_ != nullptr && !forked)
                offload_->forget(*this);
        } catch (const std::exception &failure) {
            warn_of_failed_free(failure);
        }
    }

    // A leaf is kept itself, as autograd does, since sharding replaces a parameter's data between
    // the passes. Any other might be an output, which would keep its own graph alive.
    void call_pack_hook(const at::Tensor &tensor) override
    {
        tensor_ = tensor.is_leaf() ? tensor : tensor.tensor_data();
        version_ = tensor._version();
        if (!is_plain(tensor) || is_weight(tensor))
            return;
        device_ = tensor.device().index();
        offload_ = heap().offload(device_);
        if (offload_ != nullptr)
            offload_->save(*this, storage(), storage()->nbytes(), current_stream(),
                           autograd::get_current_graph_task_id() != -1);
    }

    at::Tensor call_unpack_hook() override
    {
        // Autograd leaves this check to the hooks.
        TORCH_CHECK(tensor_._version() == version_,
                    "one of the variables needed for gradient computation has been modified by an "
                    "inplace operation: [",
                    tensor_.toString(), " ",
                    tensor_.is_nested() ? c10::IntArrayRef{} : tensor_.sizes(), "] is at version ",
                    tensor_._version(), "; expected version ", version_, " instead.");
        if (offload_ == nullptr)
            return tensor_;
        at::Tensor ready;
        offload_->unpack(*this, current_stream(), [&] { ready = tensor_; });
        return ready;
    }

    // Compiled autograd then unpacks it at once.
    std::optional<std::pair<c10::SafePyObject, c10::SafePyObject>>
    retrieve_unpack_hook_data() const override
    {
        return std::nullopt;
    }

  private:
    c10::StorageImpl *storage() const
    {
        return tensor_.storage().unsafeGetStorageImpl();
    }

    Stream current_stream() const
    {
        return describe(c10::cuda::getCurrentCUDAStream(device_));
    }

    // A Python object of the tensor or the storage counts as a reference.
    void *private_block(const void *expected, size_t tensors) const override
    {
        bool alone = tensor_.use_count() == 1 && storage() == expected &&
                     tensor_.storage().use_count() == tensors &&
                     storage()->data_ptr().get_deleter() == delete_block;
        return alone ? storage()->data_ptr().get() : nullptr;
    }

    void vacate() override
    {
        storage()->set_data_ptr(c10::DataPtr(nullptr, tensor_.device()));
    }

    void *refill(size_t size, const Stream &stream) override
    {
        c10::Storage kept = tensor_.storage();
        c10::cuda::CUDAGuard guard(device_);
        void *block =
            caching::raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream.native));
        kept.set_data_ptr({block, block, caching::get()->raw_deleter(), kept.device()});
        return block;
    }

    at::Tensor tensor_;
    int64_t version_ = 0;
    DeviceIndex device_ = 0;
    Offload *offload_ = nullptr;
};

// PyTorch's own operations save without the GIL, and a Function written in Python with it. That may
// expect the very objects back, with their attributes. Tracers, modes and torch.func add keys.
bool is_ordinary_save()
{
    return !has_gil() && c10::default_included_set.isSupersetOf(
                             c10::impl::tls_local_dispatch_key_set().included_);
}

// Python runs its backward passes on its own engine, and never asks for the default one. This
// passes on all else that is asked of that. The parameters of `execute` differ between releases.
template <class Execute>
class Engine;

template <class... Parameters>
class Engine<autograd::variable_list (autograd::Engine::*)(Parameters...)> final
    : public autograd::Engine
{
  public:
    explicit Engine(autograd::Engine *former) : former_(*former)
    {
    }

    autograd::variable_list execute(Parameters... arguments) override
    {
        return former_.execute(std::forward<Parameters>(arguments)...);
    }

#if __has_include(<torch/csrc/autograd/node_creation_hook.h>)
    std::vector<std::unique_ptr<autograd::NodeCreationHook>> get_node_creation_hooks() override
    {
        return former_.get_node_creation_hooks();
    }
#endif

    std::unique_ptr<autograd::AnomalyMetadata> make_anomaly_metadata() override
    {
        return former_.make_anomaly_metadata();
    }

    std::unique_ptr<autograd::SavedVariableHooks> get_default_saved_variable_hooks() override
    {
        std::unique_ptr<autograd::SavedVariableHooks> hooks =
            former_.get_default_saved_variable_hooks();
        Process *started = started_process.load(std::memory_order_acquire);
        if (hooks || started == nullptr || !started->heap.watching_saves() || !is_ordinary_save())
            return hooks;
        return std::make_unique<SavedTensor>();
    }

  private:
    autograd::Engine &former_;
};

} // namespace

void watch_saved_tensors()
{
    static auto *engine =
        new Engine<decltype(&autograd::Engine::execute)>(&autograd::Engine::get_default_engine());
    autograd::set_default_engine_stub([]() -> autograd::Engine & { return *engine; });
}

} // namespace moorage_torch
