#include "preload/core/callers.h"

#include <moorage/tracker.h>

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define PREFIX "preload:"
#define REMEMBERED 16

typedef struct search {
    uintptr_t address;
    char name[MOOR_NAME_SIZE];
} search;

static int name_if_holding(struct dl_phdr_info *object, size_t size, void *user)
{
    (void)size;
    search *wanted = user;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            wanted->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            const char *file = basename(object->dlpi_name);
            (void)snprintf(wanted->name, sizeof wanted->name, PREFIX "%s",
                           *file != '\0' ? file : program_invocation_short_name);
            return 1;
        }
    }
    return 0;
}

moor_client *pre_caller_client(moor_context *context, const void *address)
{
    /* A library calls from few places. */
    static _Thread_local struct {
        const void *address;
        moor_client *client;
    } recent[REMEMBERED];
    static _Thread_local unsigned next;
    for (size_t i = 0; i < REMEMBERED; i++) {
        if (recent[i].address == address)
            return recent[i].client;
    }
    search wanted = {(uintptr_t)address, PREFIX "generated code"};
    moor_client *client;
    (void)dl_iterate_phdr(name_if_holding, &wanted);
    if (moor_client_get(context, wanted.name, &client) != MOOR_OK)
        return NULL;
    recent[next].address = address;
    recent[next].client = client;
    next = (next + 1) % REMEMBERED;
    return client;
}

_Thread_local const void *pre_caller_now;

/* The library's flight recorder looks this up by name. */
MOOR_API const void *moorage_preload_caller(void);
const void *moorage_preload_caller(void)
{
    return pre_caller_now;
}

const char *pre_caller_name(const char *client)
{
    return strncmp(client, PREFIX, strlen(PREFIX)) == 0 ? client + strlen(PREFIX) : NULL;
}
