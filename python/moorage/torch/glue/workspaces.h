// Telling the workspaces of cuBLAS and cuBLASLt from other blocks. PyTorch keeps one for each
// thread and stream, and asks for it as for any block, so only the callers give it away.
#ifndef MOORAGE_TORCH_GLUE_WORKSPACES_H
#define MOORAGE_TORCH_GLUE_WORKSPACES_H

#include <cstddef>
#include <cstdint>

namespace moorage_torch
{

class Workspaces
{
  public:
    // Finds the code of PyTorch's library of kernels, if that is loaded.
    Workspaces();

    // From the address that the allocator returns to. It rules out new tensors, which another
    // library allocates.
    bool may_be_asked_from(const void *caller) const
    {
        return reinterpret_cast<uintptr_t>(caller) - code_ < code_size_;
    }

    // Whether the allocation under way is of one. This unwinds a few frames.
    static bool being_asked_for();

  private:
    uintptr_t code_ = 0;
    size_t code_size_ = 0;
};

} // namespace moorage_torch

#endif
