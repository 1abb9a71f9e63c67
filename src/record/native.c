#include "record/native.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Room for Moorage's own, which come before the caller's. */
#define OWN_FRAMES 16

/* An allowance grows by one in each interval, up to the burst. */
#define INTERVAL_NS 5000000U
#define BURST 4096U

static const void *(*preload_caller)(void);

void mr_native_find(void)
{
    void *found = dlsym(RTLD_DEFAULT, "moorage_preload_caller");
    void *first;
    (void)dlerror();
    if (found == NULL)
        return;
    /* Its first call loads a library, which an allocation must not do under its caller's locks. */
    (void)backtrace(&first, 1);
    MR_STORE(preload_caller, (const void *(*)(void))(uintptr_t)found);
}

const void *mr_native_caller(void)
{
    const void *(*ask)(void) = MR_LOAD(preload_caller);
    return ask != NULL ? ask() : NULL;
}

bool mr_native_may_unwind(uint64_t size, uint64_t nanoseconds)
{
    /* When each allowance will be whole again. Threads that race only unwind once more. */
    static uint64_t whole_at[64];
    int power = __builtin_clzll(size | 1);
    uint64_t next = mr_max(MR_LOAD(whole_at[power]), nanoseconds) + INTERVAL_NS;
    if (next - nanoseconds > (uint64_t)BURST * INTERVAL_NS)
        return false;
    MR_STORE(whole_at[power], next);
    return true;
}

typedef struct search {
    mr_native_frame *frames;
    size_t count;
    size_t left;
} search;

static int place_frames(struct dl_phdr_info *object, size_t size, void *user)
{
    (void)size;
    search *s = user;
    uint64_t fingerprint = 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *code = &object->dlpi_phdr[i];
        if (code->p_type != PT_LOAD || (code->p_flags & PF_X) == 0)
            continue;
        for (mr_native_frame *frame = s->frames; frame != s->frames + s->count; frame++) {
            uint64_t address = frame->address - object->dlpi_addr;
            if (frame->object != NULL || address - code->p_vaddr >= code->p_memsz)
                continue;
            if (fingerprint == 0)
                fingerprint = mr_flight_fingerprint(object->dlpi_phdr, object->dlpi_phnum,
                                                    object->dlpi_addr, false);
            /* Another object may be loaded at the same address later. */
            *frame = (mr_native_frame){object->dlpi_name, fingerprint, address,
                                       mr_flight_extend(fingerprint, frame->address)};
            s->left--;
        }
    }
    return s->left == 0;
}

size_t mr_native_frames(const void *caller, bool unwind,
                        mr_native_frame frames[MR_FLIGHT_NATIVE_FRAMES])
{
    void *returns[OWN_FRAMES + MR_FLIGHT_NATIVE_FRAMES];
    int depth = unwind ? backtrace(returns, MR_COUNT(returns)) : 0;
    int at = 0;
    size_t count = 1;
    while (at < depth && returns[at] != caller)
        at++;
    frames[0] = (mr_native_frame){.address = (uintptr_t)caller - 1};
    while (++at < depth && count < MR_FLIGHT_NATIVE_FRAMES)
        frames[count++] = (mr_native_frame){.address = (uintptr_t)returns[at] - 1};
    (void)dl_iterate_phdr(place_frames, &(search){frames, count, count});
    return count;
}

void mr_native_describe(const mr_native_frame *frame, char text[MR_FLIGHT_FRAME_SIZE])
{
    char path[PATH_MAX] = "generated code";
    const char *name = frame->object;
    if (name != NULL && *name == '\0') {
        ssize_t got = readlink("/proc/self/exe", path, sizeof path - 1);
        path[got > 0 ? got : 0] = '\0';
    }
    name = name != NULL && *name != '\0' ? name : path;
    int used = snprintf(text, MR_FLIGHT_FRAME_SIZE, "%c%" PRIx64 " %" PRIx64 " ", MR_FLIGHT_NATIVE,
                        frame->object != NULL ? frame->address : 0, frame->fingerprint);
    /* A longer one loses its beginning. */
    size_t room = MR_FLIGHT_FRAME_SIZE - 1 - (size_t)used;
    size_t length = strlen(name);
    memcpy(text + used, name + length - mr_min(length, room), mr_min(length, room) + 1);
}
