#include "preload/core/handles.h"

#include "preload/core/zeros.h"

#include <moorage/share.h>

#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MARK 0x4f4dU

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
    return process_name % (1U << PRE_PROCESS_BITS);
}

bool pre_handle_make(const pre_block *block, void *out)
{
    moor_ticket ticket;
    moor_info info = MOOR_INFO_INIT;
    if (moor_lookup(pre_context, (void *)block->base, 0, &info) != MOOR_OK ||
        moor_export(pre_context, (void *)block->base, &ticket) != MOOR_OK) {
        pre_say("no IPC handle: %s", moor_error_message());
        return false;
    }
    pre_zeros_waive(block->device);
    pre_handle made = {MARK, this_process(), info.size - block->size, {0}};
    for (size_t i = sizeof made.ticket; i < sizeof ticket.bytes; i++) {
        if (ticket.bytes[i] != 0)
            return false;
    }
    memcpy(made.ticket, ticket.bytes, sizeof made.ticket);
    memcpy(out, &made, sizeof made);
    return true;
}

bool pre_handle_marked(const pre_handle *given)
{
    return given->mark == MARK;
}

bool pre_handle_from_here(const pre_handle *given)
{
    return given->process == this_process();
}

static moor_status import_locked(const pre_handle *given, pre_block *block)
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

moor_status pre_import_open(const pre_handle *given, pre_block *block)
{
    (void)pthread_mutex_lock(&imports_lock);
    moor_status status = import_locked(given, block);
    (void)pthread_mutex_unlock(&imports_lock);
    return status;
}

bool pre_import_close(uintptr_t base)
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
