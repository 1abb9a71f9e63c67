/* Whole allocations, of HBM and of pinned memory. */
#include "backend/ascend/driver.h"
#include "base/meta.h"

#define PROMISED_ALIGNMENT 64

static unsigned policy_for(mr_memory memory)
{
    static const unsigned policies[][2] = {
        [MOOR_PAGES_DEFAULT] = {MR_ACL_HUGE_FIRST, MR_ACL_HUGE_FIRST_P2P},
        [MOOR_PAGES_HUGE_FIRST] = {MR_ACL_HUGE_FIRST, MR_ACL_HUGE_FIRST_P2P},
        [MOOR_PAGES_HUGE_ONLY] = {MR_ACL_HUGE_ONLY, MR_ACL_HUGE_ONLY_P2P},
        [MOOR_PAGES_NORMAL_ONLY] = {MR_ACL_NORMAL_ONLY, MR_ACL_NORMAL_ONLY_P2P},
        [MOOR_PAGES_GIGABYTE_ONLY] = {MR_ACL_GIGABYTE_ONLY, MR_ACL_GIGABYTE_ONLY_P2P},
    };
    return policies[memory.pages][memory.rdma];
}

/* aclrtMalloc would add a tail, and with it a whole huge page. Each block has its own already. */
static bool take(mr_ascend_scope *scope, mr_memory memory, size_t size, void **given)
{
    return memory.kind == MOOR_PINNED
               ? MR_ACL_CALL(scope, aclrtMallocHost, given, size)
               : MR_ACL_CALL(scope, aclrtMallocAlign32, given, size, policy_for(memory));
}

static bool give_back(mr_ascend_scope *scope, moor_kind kind, void *given)
{
    return kind == MOOR_PINNED ? MR_ACL_CALL(scope, aclrtFreeHost, given)
                               : MR_ACL_CALL(scope, aclrtFree, given);
}

static void list(mr_ascend *ascend, mr_ascend_allocation *allocation)
{
    mr_mutex_lock(&ascend->lock);
    mr_span_insert(&ascend->allocations, &allocation->span);
    mr_mutex_unlock(&ascend->lock);
}

moor_status mr_ascend_alloc(mr_backend *backend, int device, mr_memory memory, size_t size,
                            uintptr_t *address)
{
    mr_ascend_allocation *made = mr_meta_alloc(sizeof *made);
    if (made == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    /* Room to align in could cost a huge page too, so it is asked for only once it is needed. */
    if (take(&scope, memory, size, &made->given) &&
        (uintptr_t)made->given % MOOR_MIN_ALIGNMENT != 0 &&
        give_back(&scope, memory.kind, made->given))
        (void)take(&scope, memory, size + MOOR_MIN_ALIGNMENT - PROMISED_ALIGNMENT, &made->given);
    moor_status status = mr_ascend_leave(&scope);
    if (status != MOOR_OK) {
        mr_meta_free(made);
        return status;
    }
    *address = made->span.start = mr_align_up((uintptr_t)made->given, MOOR_MIN_ALIGNMENT);
    made->span.end = made->span.start + size;
    list((mr_ascend *)backend, made);
    return MOOR_OK;
}

moor_status mr_ascend_free(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                           size_t size)
{
    mr_ascend *ascend = (mr_ascend *)backend;
    /* Out of the list first: ACL may hand the address to another thread at once. */
    mr_mutex_lock(&ascend->lock);
    mr_span *found = mr_span_exact(ascend->allocations, address, size);
    if (found != NULL)
        mr_span_remove(&ascend->allocations, found);
    mr_mutex_unlock(&ascend->lock);
    if (found == NULL)
        return mr_fail(MOOR_ERR_INVALID, "%p is no allocation", (void *)address);

    mr_ascend_allocation *allocation = (mr_ascend_allocation *)found;
    mr_ascend_scope scope = mr_ascend_enter(backend, device);
    if (allocation->key[0] != '\0' && MR_ACL_CALL(&scope, aclrtIpcMemClose, allocation->key))
        allocation->key[0] = '\0';
    (void)give_back(&scope, kind, allocation->given);
    moor_status status = mr_ascend_leave_teardown(&scope);
    if (status == MOOR_OK)
        mr_meta_free(allocation);
    else
        list(ascend, allocation);
    return status;
}
