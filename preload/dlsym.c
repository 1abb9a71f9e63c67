/* Hands out the hooks through dlsym. The real call always answers first, and its answer is replaced
 * only if it is the very function that a hook stands for. A program that is linked to a vendor's
 * library finds the hooks among the preload's symbols. */
#include "preload/cuda/driver.h"
#include "preload/hip/runtime.h"

#include <dlfcn.h>
#include <string.h>

/* A sanitizer's runtime calls dlsym before it can run instrumented code. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

UNSANITIZED static pre_library *library_of(const char *symbol)
{
    if (symbol[0] == 'h' && symbol[1] == 'i' && symbol[2] == 'p')
        return &pre_libamdhip;
    return symbol[0] == 'c' && symbol[1] == 'u' ? &pre_libcuda : NULL;
}

static const pre_symbol *hook_of(const pre_library *library, const char *symbol)
{
    for (const pre_symbol *each = library->symbols; each->name != NULL; each++) {
        if (each->hook != NULL && strcmp(each->name, symbol) == 0)
            return each;
    }
    return NULL;
}

/* The lookup comes last, so that dlerror speaks of it. */
static void *find_in_library(void *handle, const char *symbol)
{
    pre_library *library = library_of(symbol);
    const pre_symbol *known = hook_of(library, symbol);
    void *own = (void *)pre_library_function(library, known->offset);
    void *found = pre_next_dlsym()(handle, symbol);
    /* The program's own handle has the preload in its scope. */
    if (own == NULL && found == (void *)known->hook)
        return pre_next_definition(symbol);
    return found == own && own != NULL ? (void *)known->hook : found;
}

/* Passes over a hook behind which there is no function of the vendor's. */
static void *find_past_hooks(void *handle, const char *symbol)
{
    (void)handle;
    return pre_next_definition(symbol);
}

/* The library binds the driver through this where it finds it, so no copy of Moorage in the process
 * ever calls a hook, on any thread. */
MOOR_API pre_dlsym_fn moorage_preload_dlsym;
void *moorage_preload_dlsym(void *handle, const char *name)
{
    return pre_next_dlsym()(handle, name);
}

/* Chooses the function that answers a call of dlsym. */
pre_dlsym_fn *pre_route(void *handle, const char *symbol);
__attribute__((used)) UNSANITIZED pre_dlsym_fn *pre_route(void *handle, const char *symbol)
{
    pre_library *library = library_of(symbol);
    const pre_symbol *known = library != NULL ? hook_of(library, symbol) : NULL;
    if (known == NULL || handle == RTLD_NEXT)
        return pre_next_dlsym();
    if (handle != RTLD_DEFAULT)
        return find_in_library;
    return pre_library_function(library, known->offset) != NULL ? pre_next_dlsym()
                                                                : find_past_hooks;
}

/* The real dlsym takes the meaning of RTLD_NEXT and RTLD_DEFAULT from its return address, so it has
 * to be reached by a jump, which C cannot promise. */
#if defined(__x86_64__)
#define JUMP_TO_ROUTE                                                                              \
    "endbr64\n"                                                                                    \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "call pre_route\n"                                                                             \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define JUMP_TO_ROUTE                                                                              \
    "hint 34\n" /* bti c */                                                                        \
    "stp x29, x30, [sp, -32]!\n"                                                                   \
    ".cfi_adjust_cfa_offset 32\n"                                                                  \
    ".cfi_rel_offset x30, 8\n"                                                                     \
    "stp x0, x1, [sp, 16]\n"                                                                       \
    "bl pre_route\n"                                                                               \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, 16]\n"                                                                       \
    "ldp x29, x30, [sp], 32\n"                                                                     \
    ".cfi_adjust_cfa_offset -32\n"                                                                 \
    ".cfi_restore x30\n"                                                                           \
    "br x16\n"
#endif

__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        ".cfi_startproc\n" JUMP_TO_ROUTE ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
