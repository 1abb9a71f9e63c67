#include "forecast.h"

#include <algorithm>
#include <cstdlib>

namespace moorage_torch
{
namespace
{

constexpr size_t RECENT_STEPS = 8;
// A program may save, or unpack, without end.
constexpr size_t LONGEST_STEP = size_t{1} << 16;
// A step's first few bytes say little about its size.
constexpr int64_t TELLING_SHARE = 256;

} // namespace

void Forecast::begin_step(int64_t demand)
{
    if (start_ && !present_.saves.empty()) {
        std::vector<Unpack> &unpacks = present_.unpacks;
        if (unpacks.empty())
            present_.peak = top_;
        for (size_t i = unpacks.size(); i-- > 1;)
            unpacks[i - 1].top = std::max(unpacks[i - 1].top, unpacks[i].top);
        // A rare kind of step is not to be crowded out by repeats of the usual one.
        auto repeated = std::find_if(recent_.begin(), recent_.end(),
                                     [](const Step &step) { return step.distance == 0; });
        if (repeated != recent_.end())
            recent_.erase(repeated);
        recent_.push_front(std::move(present_));
        recent_.resize(std::min(recent_.size(), RECENT_STEPS));
    }
    for (Step &step : recent_)
        step.distance = 0;
    start_ = demand;
    top_ = 0;
    present_ = {};
    nearest_ = nullptr;
    scale_ = 1;
}

void Forecast::note_allocation(int64_t demand)
{
    top_ = std::max(top_, demand - start_.value_or(0));
}

void Forecast::note_save(int64_t demand)
{
    size_t index = present_.saves.size();
    if (!start_ || index == LONGEST_STEP)
        return;
    int64_t grown = present_.saves.emplace_back(demand - *start_);
    auto then = [&](const Step &step) {
        return step.saves[std::min(index, step.saves.size() - 1)];
    };
    nearest_ = nullptr;
    for (Step &step : recent_) {
        step.distance += std::abs(grown - then(step));
        if (nearest_ == nullptr || step.distance < nearest_->distance)
            nearest_ = &step;
    }
    if (nearest_ != nullptr && then(*nearest_) > nearest_->peak / TELLING_SHARE)
        scale_ = double(std::max<int64_t>(grown, 0)) / double(then(*nearest_));
}

void Forecast::note_unpack(int64_t demand)
{
    if (!start_ || present_.unpacks.size() == LONGEST_STEP)
        return;
    present_.peak = std::max(present_.peak, top_);
    if (!present_.unpacks.empty())
        present_.unpacks.back().top = top_;
    top_ = demand - *start_;
    present_.unpacks.push_back({top_, top_});
}

int64_t Forecast::scaled(int64_t amount) const
{
    return static_cast<int64_t>(double(amount) * scale_);
}

std::optional<int64_t> Forecast::peak() const
{
    if (nearest_ == nullptr)
        return std::nullopt;
    return start_.value_or(0) + scaled(nearest_->peak);
}

std::optional<int64_t> Forecast::rise() const
{
    size_t index = present_.unpacks.size() - 1;
    if (nearest_ == nullptr || index >= nearest_->unpacks.size())
        return std::nullopt;
    return scaled(nearest_->unpacks[index].top - nearest_->unpacks[index].level);
}

} // namespace moorage_torch
