/* Loading a trace, and comparing it with a short description. */
#ifndef TESTS_CLI_LOADING_H
#define TESTS_CLI_LOADING_H

#include "cli/invariants.h"
#include "cli/scratch.h"

#define SAMPLE(name) SOURCE_FOLDER "/tests/cli/samples/" name

/* The outcome of the last load. */
static trace loaded;
static trace_message error;

static inline bool load_path(const char *path)
{
    trace_destroy(&loaded);
    error.text[0] = '\0';
    if (!trace_load(path, &loaded, &error))
        return false;
    if (broken_invariant(&loaded) != NULL)
        fail_msg("not so: %s", broken_invariant(&loaded));
    return true;
}

static inline bool load_bytes(const void *bytes, size_t size)
{
    scratch file = scratch_of(bytes, size);
    bool ok = load_path(file.path);
    scratch_close(&file);
    return ok;
}

static inline bool load(const char *text)
{
    return load_bytes(text, strlen(text));
}

static inline void expect_warning(const char *warning)
{
    assert_string_equal(error.text, "");
    if (warning == NULL)
        assert_string_equal(loaded.warnings[0].text, "");
    else
        assert_contains(loaded.warnings[0].text, warning);
    assert_int_equal(loaded.warning_count, warning != NULL);
}

/* Events are written as +SIZE or -SIZE, then /SLOT and @STREAM, and #PLACE unless that is 0. */
static inline void expect(const char *events, const char *warning)
{
    char text[1024] = "";
    size_t used = 0;
    expect_warning(warning);
    assert_in_range(loaded.event_count, 1, 20);
    for (size_t i = 0; i < loaded.event_count; i++) {
        const trace_event *event = &loaded.events[i];
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%c%zu/%u@%u",
                                 i != 0 ? " " : "", event->action == TRACE_ALLOCATE ? '+' : '-',
                                 (size_t)event->size, event->slot, event->stream);
        if (event->place != 0)
            used += (size_t)snprintf(text + used, sizeof text - used, "#%u", event->place);
    }
    assert_string_equal(text, events);
}

static inline const char *name_of(size_t block)
{
    assert_true(block < loaded.block_count);
    return loaded.strings[loaded.blocks[block].name];
}

static inline const char *stack_of(size_t block)
{
    assert_true(block < loaded.block_count);
    return loaded.strings[loaded.blocks[block].stack];
}

static inline int unload(void **state)
{
    (void)state;
    trace_destroy(&loaded);
    return 0;
}

#endif
