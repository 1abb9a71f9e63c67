/* A library that gets device memory as NCCL does, with the functions that cuGetProcAddress gives.
 * For tests of `moorage run --report` and `moorage top`. */
#include "backend/cuda/abi.h"

#include <stdlib.h>

#define DECLARE(name, parameters) mr_cu_result name parameters;
MR_CU_REQUIRED(DECLARE)
mr_cu_result cuMemRetainAllocationHandle(mr_cu_page *page, void *address);
mr_cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);

mr_cu_address buffer_create(size_t size);
void buffer_destroy(void *buffer, size_t size);

static void must(mr_cu_result result)
{
    if (result != MR_CU_SUCCESS)
        abort();
}

static void *find(const char *name)
{
    void *function;
    must(cuGetProcAddress(name, &function, 11030, 0));
    return function;
}

#define CALL(name, ...) must(((__typeof__(name) *)find(#name))(__VA_ARGS__))

mr_cu_address buffer_create(size_t size)
{
    mr_cu_page_properties properties = {MR_CU_PAGE_RESIDENT, MR_CU_HANDLE_FD, {MR_CU_ON_DEVICE, 0}};
    mr_cu_page page;
    mr_cu_address buffer;
    CALL(cuMemCreate, &page, size, &properties, 0);
    must(cuMemAddressReserve(&buffer, size, 0, 0, 0));
    CALL(cuMemMap, buffer, size, 0, page, 0);
    return buffer;
}

void buffer_destroy(void *buffer, size_t size)
{
    mr_cu_page page;
    CALL(cuMemRetainAllocationHandle, &page, buffer);
    CALL(cuMemRelease, page);
    CALL(cuMemUnmap, (uintptr_t)buffer, size);
    CALL(cuMemRelease, page);
    must(cuMemAddressFree((uintptr_t)buffer, size));
}
