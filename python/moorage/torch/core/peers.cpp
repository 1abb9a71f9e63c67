// Which devices reach which memory. The driver's peer switch leaves mapped pages out.
#include "heap.h"

#include <cstring>

namespace moorage_torch
{
namespace
{

moor_pool_info info_of(moor_pool *pool)
{
    moor_pool_info info = MOOR_POOL_INFO_INIT;
    check(moor_pool_query(pool, &info));
    return info;
}

bool has_other_clients(moor_context *context)
{
    bool found = false;
    auto visit = [](void *user, const moor_client_use *use) {
        *static_cast<bool *>(user) |= std::strcmp(use->name, "torch") != 0;
        return 0;
    };
    check(moor_client_walk(context, visit, &found));
    return found;
}

} // namespace

bool Heap::maps_pages()
{
    for (int index = 0; index < device_count(); index++) {
        Device *device = opened(index);
        if (device != nullptr && info_of(device->pool).policy == MOOR_POLICY_PAGED)
            return true;
    }
    return false;
}

// They flip the switch without telling us. One that comes later grants this pool itself.
void Heap::grant_for_other_clients(moor_pool *pool)
{
    if (info_of(pool).policy != MOOR_POLICY_PAGED || !has_other_clients(context_))
        return;
    for (int peer = 0; peer < device_count(); peer++) {
        moor_status status = moor_pool_grant(pool, peer);
        check(status == MOOR_ERR_NOT_PEER ? MOOR_OK : status);
    }
}

void Heap::grant(int device, int peer)
{
    check(moor_pool_grant(open(device).pool, peer));
    std::lock_guard<std::mutex> hold(imports_lock_);
    for (const auto &[address, owner] : imports_) {
        if (owner == device)
            check(moor_grant(context_, address, &peer, 1));
    }
}

void *Heap::import(const moor_ticket &ticket, int device)
{
    moor_pool *pool = open(device).pool;
    void *address = nullptr;
    check(moor_import(context_, &ticket, device, &address, nullptr));
    try {
        std::lock_guard<std::mutex> hold(imports_lock_);
        uint64_t peers = info_of(pool).devices;
        for (int peer = 0; peer < device_count(); peer++) {
            if (peer != device && (peers >> peer & 1) != 0)
                check(moor_grant(context_, address, &peer, 1));
        }
        imports_.emplace(address, device);
    } catch (...) {
        (void)moor_unimport(context_, address);
        throw;
    }
    return address;
}

void Heap::unimport(void *address)
{
    {
        std::lock_guard<std::mutex> hold(imports_lock_);
        if (auto found = imports_.find(address); found != imports_.end())
            imports_.erase(found);
    }
    check(moor_unimport(context_, address));
}

} // namespace moorage_torch
