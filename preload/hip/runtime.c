#include "preload/hip/runtime.h"

#include "preload/core/devices.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define LIBRARY "libamdhip64"

/* The addresses of the runtime's code. Both are set before its table is. */
static atomic_uintptr_t code_start;
static atomic_uintptr_t code_end;

/* Wheels bundle the runtime under names of their own. The backend too takes the first that fits. */
static int note_if_runtime(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    if (strncmp(basename(object->dlpi_name), LIBRARY, strlen(LIBRARY)) != 0)
        return 0;
    (void)snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) != 0) {
            code_start = object->dlpi_addr + segment->p_vaddr;
            code_end = code_start + segment->p_memsz;
        }
    }
    return 1;
}

/* Only the program knows which of several releases it wants, so none is loaded here. */
static void *open_runtime(bool load)
{
    (void)load;
    char path[PATH_MAX];
    return dl_iterate_phdr(note_if_runtime, path) != 0 ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD)
                                                       : NULL;
}

#define CALLED(name, ...) {#name, offsetof(pre_hip_functions, name), NULL},
#define HOOKED(name, ...) {#name, offsetof(pre_hip_functions, name), (pre_function *)(name)},
static const pre_symbol symbols[] = {PRE_HIP_HOOKED(HOOKED) PRE_HIP_RETRIED(HOOKED)
                                         PRE_HIP_CALLED(CALLED){0}};

pre_library pre_libamdhip = {symbols, sizeof(pre_hip_functions), open_runtime, NULL};

/* Without the runtime, a hook has displaced a stub or another implementation of HIP. */
pre_function *pre_hip_function(size_t offset, const char *symbol)
{
    pre_function *function = pre_library_function(&pre_libamdhip, offset);
    if (function == NULL && pre_libamdhip.table == NULL)
        function = (pre_function *)pre_next_definition(symbol);
    return function != NULL ? function : (pre_function *)pre_lacking;
}

bool pre_hip_passes(const void *caller)
{
    return pre_forked ||
           (pre_libamdhip.table == NULL && pre_library_bind(&pre_libamdhip, false) == NULL) ||
           ((uintptr_t)caller >= code_start && (uintptr_t)caller < code_end);
}

int pre_hip_major(void)
{
    static atomic_int major;
    int version = 0;
    if (major == 0 && RUNTIME(hipRuntimeGetVersion)(&version) == MR_HIP_SUCCESS)
        major = version / MR_HIP_VERSION(1, 0);
    return major;
}
