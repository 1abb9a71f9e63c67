// What a training step will need, going by the steps so far. All amounts are of demand: the bytes
// that PyTorch would have on the device if nothing had left it.
#ifndef MOORAGE_TORCH_CORE_FORECAST_H
#define MOORAGE_TORCH_CORE_FORECAST_H

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace moorage_torch
{

// A step is taken to go on as the recent one did that began most like it, scaled by how much faster
// it grows. So a longer batch is known for one after a few layers.
class Forecast
{
  public:
    // Nothing is learned from what comes before the first call.
    void begin_step(int64_t demand);
    void note_allocation(int64_t demand);
    void note_save(int64_t demand);
    void note_unpack(int64_t demand);

    // The most that this step will need until its last unpack.
    std::optional<int64_t> peak() const;
    // How far that is still to rise after the last unpack so far.
    std::optional<int64_t> rise() const;

  private:
    struct Unpack {
        int64_t level;
        int64_t top; // until the next; in a finished step, until the last
    };

    // Its amounts are over the demand at its start.
    struct Step {
        std::vector<int64_t> saves;
        std::vector<Unpack> unpacks;
        int64_t peak = 0;
        int64_t distance = 0; // of the present step from this one
    };

    int64_t scaled(int64_t amount) const;

    std::optional<int64_t> start_;
    int64_t top_ = 0; // since the last unpack
    Step present_;
    std::deque<Step> recent_; // newest first
    const Step *nearest_ = nullptr;
    double scale_ = 1;
};

} // namespace moorage_torch

#endif
