#include "rdma/transport.h"

#include "backend/vendor.h"
#include "base/status.h"
#include "base/util.h"

#include <errno.h>

static int rights(uint64_t access)
{
    return ((access & MOOR_ACCESS_LOCAL_WRITE) ? MR_IBV_ACCESS_LOCAL_WRITE : 0) |
           ((access & MOOR_ACCESS_REMOTE_READ) ? MR_IBV_ACCESS_REMOTE_READ : 0) |
           ((access & MOOR_ACCESS_REMOTE_WRITE) ? MR_IBV_ACCESS_REMOTE_WRITE : 0) |
           ((access & MOOR_ACCESS_REMOTE_ATOMIC) ? MR_IBV_ACCESS_REMOTE_ATOMIC : 0);
}

static int enter(const mr_transport *transport, moor_registration *registration,
                 const mr_page_file *dmabuf)
{
    void *pd = transport->options.verbs;
    int access = rights(registration->access);
    errno = 0;
    mr_ibv_mr *mr =
        dmabuf != NULL
            ? transport->verbs.reg_dmabuf_mr(pd, dmabuf->offset, registration->size,
                                             (uintptr_t)registration->base, dmabuf->fd, access)
            : transport->verbs.reg_mr(pd, registration->base, registration->size, access);
    if (mr == NULL)
        return errno != 0 ? errno : EIO;
    registration->handle = mr;
    registration->local_key = mr->lkey;
    registration->remote_key = mr->rkey;
    return 0;
}

static int leave(const mr_transport *transport, const moor_registration *registration)
{
    return transport->verbs.dereg_mr(registration->handle);
}

moor_status mr_verbs_open(mr_transport *transport)
{
    static const char *const names[] = {"libibverbs.so.1", NULL};
    static const mr_symbol symbols[] = {
        {"ibv_query_device", offsetof(mr_verbs, query_device), true},
        {"ibv_reg_mr", offsetof(mr_verbs, reg_mr), true},
        {"ibv_reg_dmabuf_mr", offsetof(mr_verbs, reg_dmabuf_mr), false},
        {"ibv_dereg_mr", offsetof(mr_verbs, dereg_mr), true},
    };
    const mr_ibv_pd *pd = (const mr_ibv_pd *)transport->options.verbs;
    mr_ibv_device_attr attr = {0};
    void *library;
    MR_TRY(mr_library_open("libibverbs", names, &library));
    const char *missing = mr_library_bind(library, symbols, MR_COUNT(symbols), &transport->verbs);
    if (missing != NULL)
        return mr_fail(MOOR_ERR_DRIVER, "libibverbs lacks %s", missing);
    transport->takes_dmabuf = transport->verbs.reg_dmabuf_mr != NULL;
    int code = transport->verbs.query_device(pd->context, &attr);
    if (code != 0)
        return mr_fail(MOOR_ERR_DRIVER, "ibv_query_device failed with errno %d", code);
    transport->call = "ibv_reg_mr";
    transport->max_size = attr.max_mr_size;
    transport->max_count = attr.max_mr > 0 ? (size_t)attr.max_mr : 0;
    transport->enter = enter;
    transport->leave = leave;
    return MOOR_OK;
}
