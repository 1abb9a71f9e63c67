/* Hands out the hooks through dlsym and cuGetProcAddress. The real call always answers first, and
 * its answer is replaced only if it is the very function that a hook stands for. A program that is
 * linked to the driver finds the hooks among the preload's symbols. */
#include "preload/driver.h"

#include <dlfcn.h>
#include <string.h>

typedef struct hook {
    const char *name;
    const char *symbol;
    int since;
    unsigned flag;
    pre_function *function;
    size_t offset; /* of the driver's function in its table */
} hook;

#define ROW(name, suffix, since, flag, ...)                                                        \
    {#name,                                                                                        \
     #name #suffix,                                                                                \
     since,                                                                                        \
     flag,                                                                                         \
     (pre_function *)name##suffix,                                                                 \
     offsetof(pre_functions, name##suffix)},
static const hook hooks[] = {PRE_HOOKED(ROW) PRE_RETRIED(ROW){0}};

/* ---- cuGetProcAddress ---- */

/* A later driver may give another function for the same name, so versions are not compared. The
 * driver is asked what it gives at the hook's own version. */
static bool stands_for(const hook *candidate, const void *function)
{
    void *own = NULL;
    return DRIVER(cuGetProcAddress)(candidate->name, &own, candidate->since, candidate->flag) ==
               MR_CU_SUCCESS &&
           own == function && pre_driver_function(candidate->offset) != NULL;
}

static mr_cu_result substitute(mr_cu_result result, const char *name, void **function)
{
    if (result != MR_CU_SUCCESS || *function == NULL)
        return result;
    for (const hook *each = hooks; each->name != NULL; each++) {
        if (strcmp(each->name, name) == 0 && stands_for(each, *function)) {
            *function = (void *)each->function;
            break;
        }
    }
    return result;
}

mr_cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return substitute(DRIVER(cuGetProcAddress)(name, function, version, flags), name, function);
}

mr_cu_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                                 mr_cu_lookup_result *found)
{
    return substitute(DRIVER(cuGetProcAddress_v2)(name, function, version, flags, found), name,
                      function);
}

/* ---- dlsym ---- */

static const hook *hook_of(const char *symbol)
{
    for (const hook *each = hooks; each->name != NULL; each++) {
        if (strcmp(each->symbol, symbol) == 0)
            return each;
    }
    return NULL;
}

/* The lookup comes last, so that dlerror speaks of it. */
static void *find_in_library(void *handle, const char *symbol)
{
    const hook *known = hook_of(symbol);
    void *own = (void *)pre_driver_function(known->offset);
    void *found = pre_next_dlsym()(handle, symbol);
    return found == own && own != NULL ? (void *)known->function : found;
}

/* Passes over a hook behind which there is no driver's function. The result is volatile to rule out
 * a tail call, after which RTLD_NEXT would be the caller's. */
static void *find_past_hooks(void *handle, const char *symbol)
{
    (void)handle;
    void *volatile found = pre_next_dlsym()(RTLD_NEXT, symbol);
    return found;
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
__attribute__((used, no_sanitize("address", "thread", "undefined"))) pre_dlsym_fn *
pre_route(void *handle, const char *symbol)
{
    const hook *known = symbol[0] == 'c' && symbol[1] == 'u' ? hook_of(symbol) : NULL;
    if (known == NULL || handle == RTLD_NEXT)
        return pre_next_dlsym();
    if (handle != RTLD_DEFAULT)
        return find_in_library;
    return pre_driver_function(known->offset) != NULL ? pre_next_dlsym() : find_past_hooks;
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
