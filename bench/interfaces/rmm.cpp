// Moorage's RMM resource and RMM's pool, each called as RMM's containers call a resource.
//   bench_interfaces_rmm raw|attached|pool
#include "interfaces/rows.h"

#include <moorage/rmm.hpp>

#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

namespace
{

using namespace bench;

// Large enough for every row from the start, which spares it the seams between its pieces.
struct Pool {
    rmm::mr::cuda_memory_resource plain;
    rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource> resource{&plain, GiB};
};

struct Raw {
    moorage::rmm_resource resource;
};

struct Attached {
    moorage::rmm_resource resource;
    moorage::rmm_attachment attachment{first_streams(1)[0]};
};

template <class Owner>
class Resource
{
  public:
    void *allocate(size_t size)
    {
        return resource_.allocate_async(size, 256, stream_);
    }
    void free(const Block &block)
    {
        resource_.deallocate_async(block.pointer, block.size, 256, stream_);
    }

  private:
    rmm::cuda_stream_view stream_{first_streams(1)[0]};
    Owner owner_;
    rmm::device_async_resource_ref resource_{owner_.resource};
};

} // namespace

int main(int argc, char **argv)
{
    std::string way = argc == 2 ? argv[1] : "";
    if (way == "pool")
        return Rows<Resource<Pool>>::serve();
    return way == "attached" ? Rows<Resource<Attached>>::serve() : Rows<Resource<Raw>>::serve();
}
