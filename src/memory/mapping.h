/* The only way to the driver's pages and mappings; backend.h has their rules. The device is open.
 */
#ifndef MR_MEMORY_MAPPING_H
#define MR_MEMORY_MAPPING_H

#include "stream/device.h"

moor_status mr_driver_reserve(const mr_device *device, size_t size, uintptr_t *address);
moor_status mr_driver_reserve_at(const mr_device *device, uintptr_t address, size_t size);
moor_status mr_driver_unreserve(const mr_device *device, uintptr_t address, size_t size);

moor_status mr_driver_page_create(const mr_device *device, size_t size, mr_page_handle *page);
moor_status mr_driver_ram_page_create(const mr_device *device, size_t size, mr_page_handle *page);
moor_status mr_driver_page_release(const mr_device *device, mr_page_handle page);

moor_status mr_driver_map(const mr_device *device, uintptr_t address, size_t size,
                          mr_page_handle page);
moor_status mr_driver_unmap(const mr_device *device, uintptr_t address, size_t size);

/* These take a bit for each device. */
moor_status mr_driver_set_access(const mr_device *device, uintptr_t address, size_t size,
                                 uint64_t devices);
moor_status mr_driver_clear_access(const mr_device *device, uintptr_t address, size_t size,
                                   uint64_t devices);

#endif
