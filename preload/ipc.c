/* Classic IPC, which the driver refuses for mapped pages. A handle holds a ticket of Moorage's. */
#include "preload/ipc.h"

#include "preload/peers.h"
#include "preload/serve.h"

#include <moorage/share.h>

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MARK 0x4f4dU
#define PROCESS_BITS 27

/* The driver refuses these bytes as a handle of its own. */
typedef struct handle {
    uint64_t mark : 16;
    uint64_t process : PROCESS_BITS;
    uint64_t rounding : 21;   /* what Moorage's block has beyond the program's, less than a page */
    unsigned char ticket[56]; /* the rest of a ticket is zero */
} handle;
_Static_assert(sizeof(handle) == sizeof(mr_cu_ipc_handle), "it stands for the driver's");

/* Keeps an import's record in step with Moorage's count of it. It comes after pre_lock. */
static pthread_mutex_t imports_lock = PTHREAD_MUTEX_INITIALIZER;

static uint32_t process_name;

/* Process ids repeat across containers. */
static void name_process(void)
{
    if (getrandom(&process_name, sizeof process_name, 0) != sizeof process_name)
        process_name = (uint32_t)getpid();
}

static uint32_t this_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, name_process);
    return process_name % (1U << PROCESS_BITS);
}

static mr_cu_result result_of(moor_status status)
{
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return MR_CU_OUT_OF_MEMORY;
    if (status == MOOR_ERR_INVALID)
        return MR_CU_INVALID_VALUE;
    return status == MOOR_ERR_NOT_PEER ? MR_CU_PEER_UNSUPPORTED : MR_CU_INVALID_HANDLE;
}

mr_cu_result cuIpcGetMemHandle(mr_cu_ipc_handle *out, mr_cu_address address)
{
    pre_block block;
    moor_ticket ticket;
    moor_info info = MOOR_INFO_INIT;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuIpcGetMemHandle)(out, address);
    if (owner == PRE_VACANT || block.service != PRE_PLAIN || out == NULL)
        return MR_CU_INVALID_VALUE;
    if (moor_lookup(pre_context, (void *)block.base, 0, &info) != MOOR_OK ||
        moor_export(pre_context, (void *)block.base, &ticket) != MOOR_OK) {
        pre_say("no IPC handle: %s", moor_error_message());
        return MR_CU_NOT_SUPPORTED;
    }
    handle made = {MARK, this_process(), info.size - block.size, {0}};
    for (size_t i = sizeof made.ticket; i < sizeof ticket.bytes; i++) {
        if (ticket.bytes[i] != 0)
            return MR_CU_NOT_SUPPORTED;
    }
    memcpy(made.ticket, ticket.bytes, sizeof made.ticket);
    memcpy(out, &made, sizeof made);
    return MR_CU_SUCCESS;
}

static moor_status import_locked(const handle *given, pre_block *block)
{
    moor_ticket ticket = {{0}};
    void *pointer;
    pre_block earlier;
    memcpy(ticket.bytes, given->ticket, sizeof given->ticket);
    moor_status status =
        moor_import(pre_context, &ticket, block->device->index, &pointer, &block->size);
    if (status != MOOR_OK)
        return status;
    block->base = (uintptr_t)pointer;
    block->size -= given->rounding < block->size ? given->rounding : 0;
    block->openings = 1;
    if (pre_block_find(block->base, &earlier) == PRE_OURS) {
        earlier.openings++;
        pre_block_update(&earlier);
        return MOOR_OK;
    }
    if (pre_block_enter(block))
        return MOOR_OK;
    (void)moor_unimport(pre_context, pointer);
    return MOOR_ERR_OUT_OF_MEMORY;
}

bool pre_import_close(mr_cu_address base)
{
    pre_block block;
    (void)pthread_mutex_lock(&imports_lock);
    bool open = pre_block_find(base, &block) == PRE_OURS && block.service == PRE_IMPORT;
    /* Any new block may have the address once it is unmapped, so the record goes first. */
    if (open && --block.openings == 0)
        pre_block_forget(&block);
    else if (open)
        pre_block_update(&block);
    bool closed = open && moor_unimport(pre_context, (void *)base) == MOOR_OK;
    (void)pthread_mutex_unlock(&imports_lock);
    return closed;
}

static mr_cu_result import(mr_cu_address *address, const handle *given)
{
    mr_cu_device index = -1;
    mr_cu_result result = DRIVER(cuCtxGetDevice)(&index);
    if (result != MR_CU_SUCCESS)
        return result;
    if (given->process == this_process())
        return MR_CU_INVALID_CONTEXT;
    pre_block block = {.service = PRE_IMPORT, .device = pre_device_at(index)};
    /* An import needs nothing that a reset destroys. */
    if (block.device == NULL ||
        !(pre_device_open(block.device) || pre_device_has_heap(block.device)))
        return MR_CU_NOT_SUPPORTED;
    (void)pthread_mutex_lock(&imports_lock);
    moor_status status = import_locked(given, &block);
    (void)pthread_mutex_unlock(&imports_lock);
    if (status != MOOR_OK)
        return result_of(status);
    pre_peers_grant_import(block.device, (void *)block.base);
    *address = block.base;
    return MR_CU_SUCCESS;
}

static mr_cu_result open_handle(__typeof__(cuIpcOpenMemHandle) *call, mr_cu_address *address,
                                mr_cu_ipc_handle bytes, unsigned flags)
{
    handle given;
    memcpy(&given, &bytes, sizeof given);
    if (given.mark != MARK)
        return call(address, bytes, flags);
    if (address == NULL || (flags & ~(unsigned)MR_CU_IPC_LAZY_PEER) != 0)
        return MR_CU_INVALID_VALUE;
    /* One of the driver's may begin with the mark, and is then no ticket. */
    mr_cu_result result = import(address, &given);
    return result == MR_CU_INVALID_VALUE ? call(address, bytes, flags) : result;
}

mr_cu_result cuIpcOpenMemHandle(mr_cu_address *address, mr_cu_ipc_handle bytes, unsigned flags)
{
    return open_handle(DRIVER(cuIpcOpenMemHandle), address, bytes, flags);
}

mr_cu_result cuIpcOpenMemHandle_v2(mr_cu_address *address, mr_cu_ipc_handle bytes, unsigned flags)
{
    return open_handle(DRIVER(cuIpcOpenMemHandle_v2), address, bytes, flags);
}

mr_cu_result cuIpcCloseMemHandle(mr_cu_address address)
{
    pre_block block;
    pre_owner owner = pre_block_find(address, &block);
    if (owner == PRE_DRIVERS)
        return DRIVER(cuIpcCloseMemHandle)(address);
    if (owner != PRE_OURS || block.service != PRE_IMPORT || block.base != address)
        return MR_CU_INVALID_VALUE;
    mr_cu_result result = pre_wait_for_users(block.device);
    if (result == MR_CU_SUCCESS && !pre_import_close(address))
        return MR_CU_INVALID_VALUE;
    return result;
}
