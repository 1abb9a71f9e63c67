#include "backend/vendor.h"

#include "base/meta.h"
#include "base/status.h"
#include "base/system.h"
#include "base/util.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OPEN_FLAGS (RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)

void *mr_library_loaded(const char *const *names)
{
    void *library = NULL;
    for (; library == NULL && *names != NULL; names++)
        library = dlopen(*names, OPEN_FLAGS | RTLD_NOLOAD);
    return library;
}

/* dlerror's text is the only way to tell an absent library from a broken one. It begins with the
 * bare name only if no file was found, and ends with the reason in the present locale. */
static bool says_absent(const char *error, const char *name)
{
    char text[128];
    size_t length = strlen(name);
    return strncmp(error, name, length) == 0 && error[length] == ':' &&
           strstr(error, strerror_r(ENOENT, text, sizeof text)) != NULL;
}

moor_status mr_library_open(const char *what, const char *const *names, void **library)
{
    void *found = mr_library_loaded(names);
    for (; found == NULL && *names != NULL; names++) {
        found = dlopen(*names, OPEN_FLAGS);
        if (found != NULL)
            break;
        const char *error = dlerror();
        /* Copied first: translating the reason may itself call the loader, which frees its text. */
        mr_set_message("%s", error != NULL ? error : "no reason given");
        if (!says_absent(moor_error_message(), *names))
            return mr_fail(MOOR_ERR_DRIVER, "%s cannot be loaded (%s)", what, moor_error_message());
    }
    if (found == NULL)
        return mr_fail(MOOR_ERR_NO_DRIVER, "%s is not installed (%s)", what, moor_error_message());
    *library = found;
    return MOOR_OK;
}

const char *mr_library_bind(void *library, const mr_symbol *symbols, size_t count, void *table)
{
    const char *missing = NULL;
    /* Under the preload, dlsym itself would give the hooks that lead back here. */
    void *(*find)(void *, const char *) = dlsym(RTLD_DEFAULT, "moorage_preload_dlsym");
    if (find == NULL) {
        (void)dlerror();
        find = dlsym;
    }
    for (size_t i = 0; i < count; i++) {
        void *function = find(library, symbols[i].name);
        if (function == NULL && symbols[i].required && missing == NULL)
            missing = symbols[i].name;
        memcpy((char *)table + symbols[i].offset, &function, sizeof function);
    }
    return missing;
}

moor_status mr_watch_begin(bool capturing, bool ruined, mr_watch **watch)
{
    if (!capturing)
        return mr_fail(MOOR_ERR_INVALID, "watch_graph on a stream that is not capturing");
    if (ruined)
        return mr_fail(MOOR_ERR_DRIVER, "the stream's graph capture has been invalidated");
    *watch = mr_meta_alloc(sizeof **watch);
    return *watch != NULL ? MOOR_OK : MOOR_ERR_OUT_OF_MEMORY;
}

void mr_watch_end(void *watch)
{
    mr_watch ended = *(mr_watch *)watch;
    mr_meta_free(watch);
    if (ended.gone != NULL)
        ended.gone(ended.user);
}

bool mr_columns_make(const moor_transfer *transfers, size_t count, mr_columns *columns)
{
    void **to = mr_meta_alloc(count * (2 * sizeof *to + sizeof(size_t)));
    if (to == NULL)
        return false;
    *columns = (mr_columns){to, to + count, (size_t *)(to + 2 * count), 0};
    for (size_t i = 0; i < count; i++) {
        to[columns->count] = transfers[i].to;
        columns->from[columns->count] = (void *)transfers[i].from;
        columns->sizes[columns->count] = transfers[i].size;
        columns->count += transfers[i].size != 0;
    }
    return true;
}

void mr_records_free(mr_span **tree)
{
    while (*tree != NULL) {
        mr_span *record = *tree;
        mr_span_remove(tree, record);
        mr_meta_free(record);
    }
}

int mr_node_of_bus(const char *bus)
{
    char folder[64];
    char text[16];
    (void)snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", bus);
    for (char *at = folder; *at != '\0'; at++) {
        if (*at >= 'A' && *at <= 'F')
            *at += 'a' - 'A';
    }
    FILE *file = mr_system_open(folder, "numa_node");
    if (file == NULL)
        return -1;
    bool known = fgets(text, sizeof text, file) != NULL && isdigit((unsigned char)text[0]);
    (void)fclose(file);
    return known ? (int)strtol(text, NULL, 10) : -1;
}

moor_status mr_sync_by_freeing(mr_backend *backend, int device)
{
    uintptr_t address = 0;
    mr_memory memory = {.kind = MOOR_DEVICE};
    moor_status status = backend->ops->alloc(backend, device, memory, 1, &address);
    if (status == MOOR_ERR_OUT_OF_MEMORY) {
        memory.kind = MOOR_PINNED;
        status = backend->ops->alloc(backend, device, memory, 1, &address);
    }
    if (status == MOOR_OK)
        return backend->ops->free(backend, device, memory.kind, address, 1);
    /* Once the driver has shut down, nothing is running. */
    return backend->ops->device_started(backend, device) ? status : MOOR_OK;
}

/* Most waits are short, and the shortest nap lasts about 60 us, so it spins at first. Later naps
 * are a share of the time so far, so that a long wait does not hold a core. */
bool mr_nap(mr_timeout *timeout)
{
    const uint64_t spin_ns = 1000000;
    const uint64_t longest_nap_ns = 500000;
    struct timespec now;
    if (timeout->ms == 0)
        return false;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t now_ns = (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
    if (timeout->began_ns == 0)
        timeout->began_ns = now_ns;
    uint64_t waited_ns = now_ns - timeout->began_ns;
    if (waited_ns >= (uint64_t)timeout->ms * 1000000U)
        return false;
    if (waited_ns > spin_ns)
        (void)nanosleep(&(struct timespec){.tv_nsec = (long)mr_min(waited_ns / 32, longest_nap_ns)},
                        NULL);
    return true;
}
