#include "preload/core/process.h"

#include <link.h>
#include <stdbool.h>
#include <string.h>

#define LIBRARY "libmoorage.so."

/* Null unless that sanitizer's runtime is in the process. */
__attribute__((weak, visibility("default"))) void __tsan_init(void);

static bool linked;

static bool needs_library(const struct link_map *object)
{
    const char *names = NULL;
    for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            names = (const char *)entry->d_un.d_ptr;
    }
    for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED || names == NULL)
            continue;
        /* The loader has relocated the entry, unless the section is read-only. */
        const char *table = (uintptr_t)names < object->l_addr ? names + object->l_addr : names;
        if (strncmp(table + entry->d_un.d_val, LIBRARY, strlen(LIBRARY)) == 0)
            return true;
    }
    return false;
}

/* A program that is linked to Moorage has chosen which memory is the driver's, and may hand that to
 * calls which need the driver's own. Adapters are loaded later, and so do not count. */
__attribute__((constructor)) static void look_at_the_program(void)
{
    for (const struct link_map *each = _r_debug.r_map; each != NULL; each = each->l_next)
        linked |= each->l_ld != NULL && each->l_ld != _DYNAMIC && needs_library(each);
}

const char *pre_process_obstacle(void)
{
#ifndef __SANITIZE_THREAD__
    /* It cannot see the locks of code that was built without it, and would report false races. */
    if (__tsan_init != NULL)
        return "the program runs under ThreadSanitizer";
#endif
    return linked ? "the program is linked to Moorage" : NULL;
}
