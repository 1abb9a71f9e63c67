// UCX's registration cache as its own transports set it up, with nothing that would slow a hit: no
// limits, and no check of page frames. Registering only counts.
#ifndef BENCH_HOST_UCX_CACHE_H
#define BENCH_HOST_UCX_CACHE_H

extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include <climits>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <unistd.h>

namespace bench
{

class UcxCache
{
  public:
    UcxCache()
    {
        static constexpr ucs_rcache_ops_t operations = {
            [](void *self, ucs_rcache_t *, void *, ucs_rcache_region_t *region, uint16_t) {
                reinterpret_cast<Region *>(region)->key = region->super.start;
                static_cast<UcxCache *>(self)->registrations++;
                return UCS_OK;
            },
            [](void *, ucs_rcache_t *, ucs_rcache_region_t *) {},
            [](void *, ucs_rcache_t *, ucs_rcache_region_t *, char *text, size_t) { *text = 0; },
        };
        ucs_rcache_params_t settings{};
        settings.region_struct_size = sizeof(Region);
        settings.alignment = settings.max_alignment = sysconf(_SC_PAGESIZE);
        settings.ucm_events = UCM_EVENT_VM_UNMAPPED;
        settings.ucm_event_priority = 1000;
        settings.ops = &operations;
        settings.context = this;
        settings.flags = UCS_RCACHE_FLAG_NO_PFN_CHECK;
        settings.max_regions = ULONG_MAX;
        settings.max_size = settings.max_unreleased = SIZE_MAX;
        ucs_rcache_t *made = nullptr;
        require(ucs_rcache_create(&settings, "bench", nullptr, &made));
        cache_.reset(made);
    }

    // Gives the key, which is the registration's first address.
    uint64_t acquire_and_release(char *pointer, size_t length)
    {
        ucs_rcache_region_t *region = nullptr;
        require(ucs_rcache_get(cache_.get(), pointer, length, PROT_READ | PROT_WRITE, nullptr,
                               &region));
        uint64_t key = reinterpret_cast<Region *>(region)->key;
        ucs_rcache_region_put(cache_.get(), region);
        return key;
    }

    size_t registrations = 0;

  private:
    struct Region {
        ucs_rcache_region_t base;
        uint64_t key;
    };

    static void require(ucs_status_t status)
    {
        if (status != UCS_OK)
            throw std::runtime_error(ucs_status_string(status));
    }

    std::unique_ptr<ucs_rcache_t, decltype(&ucs_rcache_destroy)> cache_{nullptr,
                                                                        ucs_rcache_destroy};
};

} // namespace bench

#endif
