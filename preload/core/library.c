#include "preload/core/library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

/* Every vendor has this number for it. */
#define NOT_FOUND 500

/* A sanitizer's runtime calls dlsym before it can run instrumented code. */
__attribute__((no_sanitize("address", "thread", "undefined"))) pre_dlsym_fn *pre_next_dlsym(void)
{
    static pre_dlsym_fn *next;
    pre_dlsym_fn *found = __atomic_load_n(&next, __ATOMIC_RELAXED);
    if (found == NULL) {
        /* Later versions of glibc keep the oldest as another name for the same function. */
        found = (pre_dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
        __atomic_store_n(&next, found, __ATOMIC_RELAXED);
    }
    return found;
}

/* The result is volatile to rule out a tail call, after which RTLD_NEXT would be the caller's. */
void *pre_next_definition(const char *symbol)
{
    void *volatile found = pre_next_dlsym()(RTLD_NEXT, symbol);
    return found;
}

pre_result pre_lacking(void)
{
    return NOT_FOUND;
}

static void fill(char *table, const pre_symbol *symbols, void *handle)
{
    for (const pre_symbol *each = symbols; each->name != NULL; each++) {
        void *function = pre_next_dlsym()(handle, each->name);
        if (function == NULL)
            function = (void *)pre_lacking;
        memcpy(table + each->offset, &function, sizeof function);
    }
}

/* It takes no lock of its own, since a constructor may call it under the loader's. The handle is
 * never closed, so that the table outlives the program's dlclose. */
const void *pre_library_bind(pre_library *library, bool load)
{
    void *handle = library->open(load);
    char *table = handle != NULL ? malloc(library->table_size) : NULL;
    if (table != NULL)
        fill(table, library->symbols, handle);
    (void)dlerror();
    const void *earlier = NULL;
    if (table == NULL || atomic_compare_exchange_strong(&library->table, &earlier, table))
        return table;
    free(table);
    return earlier;
}

pre_function *pre_library_function(pre_library *library, size_t offset)
{
    pre_function *function = NULL;
    const char *table = library->table != NULL ? library->table : pre_library_bind(library, false);
    if (table != NULL)
        memcpy(&function, table + offset, sizeof function);
    return function != (pre_function *)pre_lacking ? function : NULL;
}
