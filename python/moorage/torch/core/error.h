// How the core fails. It knows nothing of PyTorch, so the glue translates.
#ifndef MOORAGE_TORCH_CORE_ERROR_H
#define MOORAGE_TORCH_CORE_ERROR_H

#include <moorage/moorage.h>

#include <stdexcept>
#include <string>

namespace moorage_torch
{

class Error : public std::runtime_error
{
  public:
    Error(moor_status status, const std::string &message)
        : std::runtime_error(message), status_(status)
    {
    }

    moor_status status() const
    {
        return status_;
    }

  private:
    moor_status status_;
};

[[noreturn, gnu::noinline, gnu::cold]] inline void fail(moor_status status)
{
    throw Error(status, moor_error_message());
}

inline void check(moor_status status)
{
    if (status != MOOR_OK)
        fail(status);
}

// A trim that timed out has still given back what it could.
inline void check_trim(moor_status status)
{
    check(status == MOOR_ERR_BUSY ? MOOR_OK : status);
}

inline moor_stats stats_of(moor_pool *pool)
{
    moor_stats stats = MOOR_STATS_INIT;
    check(moor_pool_stats(pool, &stats));
    return stats;
}

} // namespace moorage_torch

#endif
