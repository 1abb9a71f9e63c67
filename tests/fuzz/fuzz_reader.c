/* A libFuzzer target. PREFIX, put before any input that lacks it, keeps it inside one reader. */
#include "cli/invariants.h"

#include <stdlib.h>
#include <string.h>

#define PREFIX_any ""
#define PREFIX_rmm "Thread,Time,Action,Pointer,Size,Stream\n"
#define PREFIX_early_rmm "Event Type,Device ID,Address,Stream,Size (bytes),"
#define PREFIX_minimalloc "id,lower,"
#define PREFIX_recording "\x89MOOR\r\n\x1a\x01\x00"
#define PREFIX_profile "{\"traceEvents\": ["
#define PREFIX_snapshot "\x80\x04"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    (void)fprintf(stderr, "not so: %s\n", what);
    abort();
}

static bool load(char *bytes, size_t size, bool lean, trace *out)
{
    trace_message error = {""};
    trace_options options = {.lean = lean, .file = fmemopen(bytes, size, "r")};
    require(options.file != NULL, "the input opens");
    bool loaded = trace_load_with("input", &options, out, &error);
    require(loaded || error.text[0] != '\0', "a refusal has a cause");
    (void)fclose(options.file);
    return loaded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char prefix[] = PREFIX;
    size_t added = sizeof prefix - 1;
    if (size >= added && memcmp(data, prefix, added) == 0)
        added = 0;
    char *bytes = malloc(added + size + 1);
    require(bytes != NULL, "there is memory");
    memcpy(mempcpy(bytes, prefix, added), data, size);

    trace full;
    trace lean;
    if (load(bytes, added + size, false, &full)) {
        const char *broken = broken_invariant(&full);
        require(broken == NULL, broken);
        require(load(bytes, added + size, true, &lean) && lean.event_count == full.event_count &&
                    (full.event_count == 0 ||
                     memcmp(lean.events, full.events, full.event_count * sizeof *full.events) == 0),
                "a lean load has the same events");
        trace_destroy(&lean);
        trace_destroy(&full);
    }
    free(bytes);
    return 0;
}
