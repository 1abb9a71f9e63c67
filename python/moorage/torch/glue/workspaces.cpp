#include "workspaces.h"

#include "vendor.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

namespace moorage_torch
{
namespace
{

// Three of the adapter's, and at most three of PyTorch's up to an exported function.
constexpr int FRAMES = 7;

// All the functions that make one have this in their names, on ROCm too. The answers are kept,
// since dladdr reads every symbol of the library.
bool is_in_blas_function(void *address)
{
    static std::mutex lock;
    static auto *known = new std::unordered_map<void *, bool>;
    std::unique_lock<std::mutex> hold(lock);
    if (auto found = known->find(address); found != known->end())
        return found->second;
    hold.unlock();
    Dl_info place{};
    bool named = dladdr(address, &place) != 0 && place.dli_sname != nullptr;
    hold.lock();
    return (*known)[address] = named && std::strstr(place.dli_sname, "CUDABlas") != nullptr;
}

} // namespace

Workspaces::Workspaces()
{
    auto visit = [](dl_phdr_info *library, size_t, void *user) {
        if (std::strstr(library->dlpi_name, "libtorch_" MOORAGE_TORCH_BACKEND ".so") == nullptr)
            return 0;
        auto &self = *static_cast<Workspaces *>(user);
        self.code_ = library->dlpi_addr;
        for (int i = 0; i < library->dlpi_phnum; i++) {
            const auto &segment = library->dlpi_phdr[i];
            self.code_size_ = std::max<size_t>(self.code_size_, segment.p_vaddr + segment.p_memsz);
        }
        return 1;
    };
    dl_iterate_phdr(visit, this);
}

bool Workspaces::being_asked_for()
{
    void *frames[FRAMES];
    return std::any_of(frames, frames + backtrace(frames, FRAMES), is_in_blas_function);
}

} // namespace moorage_torch
