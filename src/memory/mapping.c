#include "memory/mapping.h"

moor_status mr_driver_reserve(const mr_device *device, size_t size, uintptr_t *address)
{
    return device->backend->ops->reserve(device->backend, device->index, size, address);
}

moor_status mr_driver_reserve_at(const mr_device *device, uintptr_t address, size_t size)
{
    return device->backend->ops->reserve_at(device->backend, device->index, address, size);
}

moor_status mr_driver_unreserve(const mr_device *device, uintptr_t address, size_t size)
{
    return device->backend->ops->unreserve(device->backend, device->index, address, size);
}

moor_status mr_driver_page_create(const mr_device *device, size_t size, mr_page_handle *page)
{
    return device->backend->ops->page_create(device->backend, device->index, size, page);
}

moor_status mr_driver_ram_page_create(const mr_device *device, size_t size, mr_page_handle *page)
{
    return device->backend->ops->ram_page_create(device->backend, device->index, size, page);
}

moor_status mr_driver_page_release(const mr_device *device, mr_page_handle page)
{
    return device->backend->ops->page_release(device->backend, device->index, page);
}

moor_status mr_driver_map(const mr_device *device, uintptr_t address, size_t size,
                          mr_page_handle page)
{
    return device->backend->ops->map(device->backend, device->index, address, size, page);
}

moor_status mr_driver_unmap(const mr_device *device, uintptr_t address, size_t size)
{
    return device->backend->ops->unmap(device->backend, device->index, address, size);
}

moor_status mr_driver_set_access(const mr_device *device, uintptr_t address, size_t size,
                                 uint64_t devices)
{
    return device->backend->ops->set_access(device->backend, device->index, address, size, devices);
}

moor_status mr_driver_clear_access(const mr_device *device, uintptr_t address, size_t size,
                                   uint64_t devices)
{
    return device->backend->ops->clear_access(device->backend, device->index, address, size,
                                              devices);
}
