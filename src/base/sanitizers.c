#include "base/sanitizers.h"

#define MEMCHECK_REQUESTS ((uintptr_t)'M' << 24 | (uintptr_t)'C' << 16)

/* Null unless the sanitizer's runtime is in the process. */
__attribute__((weak, visibility("default"))) void
__asan_poison_memory_region(const volatile void *address, size_t size);
__attribute__((weak, visibility("default"))) void
__asan_unpoison_memory_region(const volatile void *address, size_t size);

/* Valgrind takes a request where it sees these rotations, which on a real processor add up to two
 * whole turns. */
static void ask_valgrind(const uintptr_t request[6])
{
#if defined(__x86_64__)
    uintptr_t answer = 0;
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                     "xchgq %%rbx, %%rbx"
                     : "+d"(answer)
                     : "a"(request)
                     : "cc", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x4, %0; ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51;"
                     "ror x12, x12, #61; orr x10, x10, x10"
                     :
                     : "r"(request)
                     : "x3", "x4", "cc", "memory");
#else
    (void)request;
#endif
}

void mr_sanitizers_tell(uintptr_t address, size_t size, mr_byte_state state)
{
    void (*tell_asan)(const volatile void *, size_t) =
        state == MR_BYTES_FORBIDDEN ? __asan_poison_memory_region : __asan_unpoison_memory_region;
    if (tell_asan != NULL)
        tell_asan((const void *)address, size);
    ask_valgrind((const uintptr_t[6]){MEMCHECK_REQUESTS + state, address, size});
}
