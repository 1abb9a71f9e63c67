// What PyTorch's process groups would have NCCL register.
#ifndef MOORAGE_TORCH_CORE_NCCL_H
#define MOORAGE_TORCH_CORE_NCCL_H

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace moorage_torch
{

// The variable that asks for every segment, or NULL if none does.
inline const char *nccl_hook_variable()
{
    constexpr std::array on{"1", "y", "yes", "t", "true"};
    for (const char *name : {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
                             "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"}) {
        const char *value = std::getenv(name);
        auto is_value = [&](const char *word) { return strcasecmp(value, word) == 0; };
        if (value != nullptr)
            return std::any_of(on.begin(), on.end(), is_value) ? name : nullptr;
    }
    return nullptr;
}

} // namespace moorage_torch

#endif
