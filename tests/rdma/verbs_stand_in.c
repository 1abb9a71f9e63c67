#include "verbs_stand_in.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#undef ibv_reg_mr

verbs_nic verbs_stand_in;

static struct ibv_mr *made(int failure, int *count, uint64_t address, size_t size)
{
    errno = failure;
    if (failure != 0)
        return NULL;
    ++*count;
    verbs_stand_in.live++;
    verbs_stand_in.address = address;
    verbs_stand_in.size = size;
    return calloc(1, sizeof(struct ibv_mr));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    *device_attr = (struct ibv_device_attr){.max_mr_size = UINT64_MAX, .max_mr = 1000};
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    (void)pd, (void)access;
    size_t handle = verbs_stand_in.handle_size;
    bool across = handle != 0 && (uintptr_t)addr % handle + length > handle;
    return made(across ? EFAULT : verbs_stand_in.address_failure, &verbs_stand_in.by_address,
                (uintptr_t)addr, length);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    (void)pd, (void)access;
    if (verbs_stand_in.dmabuf_failure == 0) {
        verbs_stand_in.fd = dup(fd);
        verbs_stand_in.offset = offset;
    }
    return made(verbs_stand_in.dmabuf_failure, &verbs_stand_in.by_dmabuf, iova, length);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    verbs_stand_in.live--;
    free(mr);
    return 0;
}
