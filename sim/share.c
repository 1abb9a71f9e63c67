/* Export and import. A model's memory is in no file, so both ends must be on the one model; the
 * descriptors are real all the same, so that they can be sent, run out and leak. */
#include "base/system.h"
#include "sim/region.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What a descriptor's file, or an IPC handle, holds. */
typedef struct {
    uint64_t process;
    const mr_sim *sim;
    uint64_t what; /* a page's handle, or the address of an allocation or a dma-buf */
    uint64_t size; /* of a dma-buf, else 0 */
} token;

static token token_for(const mr_sim *sim, uint64_t what)
{
    return (token){(uint64_t)getpid(), sim, what, 0};
}

static moor_status check_token(const mr_sim *sim, token given)
{
    if (given.process != (uint64_t)getpid() || given.sim != sim)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "sim: the memory is another model's");
    return MOOR_OK;
}

static moor_status file_for(token made, mr_page_file *file)
{
    int fd = memfd_create("moorage-sim", MFD_CLOEXEC);
    if (fd < 0)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: no descriptor is left (errno %d)", errno);
    if (write(fd, &made, sizeof made) != sizeof made) {
        (void)close(fd);
        return mr_sim_no_memory();
    }
    *file = (mr_page_file){.fd = fd};
    return MOOR_OK;
}

moor_status mr_sim_page_export(mr_sim *sim, mr_page_handle page, mr_page_file *file)
{
    const mr_sim_page *found = mr_sim_table_get(&sim->pages, page);
    if (found == NULL)
        return mr_sim_refuse(sim, MR_SIM_DEAD_HANDLE,
                             "page_export of %#" PRIx64 ", which is no live page", page);
    if (found->in_ram)
        return mr_sim_refuse(sim, MR_SIM_RULE, "page_export of %#" PRIx64 ", which is in RAM",
                             page);
    return file_for(token_for(sim, page), file);
}

/* Unlike a driver's, a descriptor here does not keep its page alive. */
moor_status mr_sim_page_import(mr_sim *sim, mr_page_file file, mr_page_handle *page)
{
    token given = {0};
    if (pread(file.fd, &given, sizeof given, 0) != sizeof given || given.size != 0)
        return mr_fail(MOOR_ERR_DRIVER, "sim: descriptor %d is no page", file.fd);
    MR_TRY(check_token(sim, given));
    mr_sim_page *found = mr_sim_table_get(&sim->pages, given.what);
    if (found == NULL)
        return mr_fail(MOOR_ERR_DRIVER, "sim: the exported page has been released");
    uint64_t handle = mr_sim_table_add(sim, &sim->pages, found);
    if (handle == 0)
        return mr_sim_no_memory();
    found->refs++;
    *page = handle;
    return MOOR_OK;
}

/* The region of device memory that begins there and is no mapping, or NULL. */
static mr_sim_region *whole_at(mr_sim *sim, uintptr_t address)
{
    mr_sim_region *region = (mr_sim_region *)mr_span_at(sim->regions, address);
    return region != NULL && region->span.start == address && region->page != NULL &&
                   !region->is_mapping
               ? region
               : NULL;
}

moor_status mr_sim_ipc_export(mr_sim *sim, uintptr_t address, mr_ipc_handle *handle)
{
    const mr_sim_region *region = whole_at(sim, address);
    token made = token_for(sim, address);
    if (sim->options.no_ipc)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "sim: the devices have no classic IPC");
    if (region == NULL || region->opens != 0)
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "ipc_export of %#" PRIxPTR ", which begins no device allocation",
                             address);
    *handle = (mr_ipc_handle){0};
    memcpy(handle, &made, sizeof made);
    return MOOR_OK;
}

moor_status mr_sim_ipc_open(mr_sim *sim, int device, const mr_ipc_handle *handle,
                            uintptr_t *address)
{
    token given;
    memcpy(&given, handle, sizeof given);
    MR_TRY(check_token(sim, given));
    const mr_sim_region *region = whole_at(sim, given.what);
    if (region == NULL || !mr_sim_reaches(sim, device, region->page->device))
        return mr_fail(MOOR_ERR_DRIVER, "sim: the allocation is freed, or out of reach");
    mr_sim_page *page = region->page;
    if (page->opened == NULL)
        MR_TRY(mr_sim_add_view(sim, page, &page->opened));
    page->opened->opens++;
    sim->devices[page->device].peers |= (uint64_t)1 << device;
    *address = page->opened->span.start;
    return MOOR_OK;
}

moor_status mr_sim_ipc_close(mr_sim *sim, uintptr_t address)
{
    mr_sim_region *region = whole_at(sim, address);
    if (region == NULL || region->opens == 0)
        return mr_sim_refuse(sim, MR_SIM_RULE, "ipc_close of %#" PRIxPTR ", which is not open",
                             address);
    if (--region->opens == 0) {
        region->page->opened = NULL;
        mr_sim_drop_view(sim, region);
    }
    return MOOR_OK;
}

/* Whether the range is all mapped, or within one allocation, and the device's own. */
static bool exportable(mr_sim *sim, int device, uintptr_t address, uintptr_t end)
{
    const mr_sim_region *region;
    for (uintptr_t at = address; at < end; at = region->span.end) {
        region = (mr_sim_region *)mr_span_at(sim->regions, at);
        if (region == NULL || region->page == NULL || region->page->device != device ||
            region->opens != 0)
            return false;
        /* A driver rounds an allocation up, so its last host page is whole. */
        if (!region->is_mapping)
            return at == address && end <= mr_align_up(region->span.end, mr_system_page());
    }
    return true;
}

moor_status mr_sim_dmabuf_export(mr_sim *sim, int device, uintptr_t address, size_t size,
                                 mr_page_file *file)
{
    token made = token_for(sim, address);
    made.size = size;
    if (sim->options.no_dmabuf)
        return mr_fail(MOOR_ERR_UNSUPPORTED, "sim: the devices have no dma-buf");
    if (size == 0 || (address | size) % mr_system_page() != 0 || address + size < address ||
        !exportable(sim, device, address, address + size))
        return mr_sim_refuse(sim, MR_SIM_RULE,
                             "dmabuf_export of %zu bytes at %#" PRIxPTR
                             ", which are not whole host pages of device %d's memory",
                             size, address, device);
    return file_for(made, file);
}

bool mr_sim_dmabuf_range(mr_sim *sim, int fd, uintptr_t *address, size_t *size)
{
    token given = {0};
    if (pread(fd, &given, sizeof given, 0) != sizeof given || given.size == 0 ||
        check_token(sim, given) != MOOR_OK)
        return false;
    *address = given.what;
    *size = given.size;
    return true;
}
