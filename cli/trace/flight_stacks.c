#include "trace/flight_stacks.h"

#include "trace/symbols.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Sets the keys of native frames apart from those of stacks. */
#define NATIVE ((uint64_t)1 << 32)

/* Gives an empty one for a bad index. */
static char *copy_text(const trace_flight_stacks *all, uint32_t index,
                       char text[MR_FLIGHT_FRAME_SIZE])
{
    size_t room = index != 0 && index < all->word_count ? all->word_count - index : 0;
    const char *from = (const char *)&all->words[room != 0 ? index : 0];
    size_t length = strnlen(from, mr_min(room * sizeof *all->words, MR_FLIGHT_FRAME_SIZE - 1));
    *(char *)mempcpy(text, from, length) = '\0';
    return text;
}

static size_t frames_in(const trace_flight_stacks *all, uint32_t index)
{
    return mr_min(mr_min(all->words[index], MR_FLIGHT_FRAMES), all->word_count - index - 1);
}

/* The new item, which is cleared, or NULL after a refusal. */
static void *add_place(trace_flight_stacks *all, uint64_t key, trace_array *array, size_t size)
{
    void *added = trace_array_extend(array, size, 1, all->builder->report);
    if (added == NULL)
        return NULL;
    if (!trace_index_add(&all->places, key, (uint32_t)array->count - 1))
        trace_set_error(all->builder->report, "out of memory");
    return memset(added, 0, size);
}

static void note_frame(trace_flight_stacks *all, uint32_t index)
{
    char text[MR_FLIGHT_FRAME_SIZE];
    char *rest;
    if (trace_index_find(&all->places, NATIVE | index) != NULL ||
        *copy_text(all, index, text) != MR_FLIGHT_NATIVE)
        return;
    trace_symbol *symbol = add_place(all, NATIVE | index, &all->natives, sizeof *symbol);
    if (symbol == NULL)
        return;
    symbol->address = strtoull(text + 1, &rest, 16);
    symbol->fingerprint = strtoull(rest, &rest, 16);
    rest += *rest == ' ';
    trace_clean_text(rest, strlen(rest));
    if ((symbol->path = strdup(rest)) == NULL)
        trace_set_error(all->builder->report, "out of memory");
}

void trace_flight_note_stack(trace_flight_stacks *all, uint32_t index)
{
    if (index == 0 || index >= all->word_count || trace_index_find(&all->places, index) != NULL)
        return;
    trace_flight_stack *stack = add_place(all, index, &all->stacks, sizeof *stack);
    if (stack != NULL)
        stack->index = index;
    for (size_t i = 1; i <= frames_in(all, index); i++)
        note_frame(all, all->words[index + i]);
}

static bool begins_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes != NULL && strncmp(text, *prefixes, strlen(*prefixes)) != 0)
        prefixes++;
    return *prefixes != NULL;
}

#define BEGINS_WITH(text, ...) begins_with_any(text, (const char *const[]){__VA_ARGS__, NULL})

/* Code that allocates for its caller: a vendor's runtime, shared or static, and C++ containers. */
static bool only_passes_on(const char *line, size_t length, const char *object)
{
    /* An inlined function may have no namespace in its name. */
    static const char *const headers[] = {"/include/thrust/", "/include/cub/", "/include/cccl/",
                                          "/include/rmm/",    "/include/c++/", "/cuda_runtime.h:"};
    for (size_t i = 0; i < MR_COUNT(headers); i++) {
        if (memmem(line, length, headers[i], strlen(headers[i])) != NULL)
            return true;
    }
    return BEGINS_WITH(object, "libcudart", "libcuda.so", "libamdhip64", "librmm.so") ||
           BEGINS_WITH(line, "libcudart", "__cudart", "cudart::", "cudaMalloc", "cudaHostAlloc",
                       "hipMalloc", "hipHostMalloc",
                       "thrust::", "cub::", "rmm::", "cuda::", "std::", "__gnu_cxx::");
}

static void put_line(trace_flight_stacks *all, trace_array *text, const char *line, size_t length)
{
    char *to = trace_array_extend(text, 1, length + 1, all->builder->report);
    if (to != NULL)
        *(char *)mempcpy(to, line, length) = '\n';
}

/* The first line that is kept is the holder. Without a function, that is the whole object. */
static void put_native(trace_flight_stacks *all, const trace_symbol *symbol,
                       trace_flight_stack *stack, trace_array *text)
{
    char bare[MR_FLIGHT_FRAME_SIZE + 24];
    const char *object = basename(symbol->path);
    (void)snprintf(bare, sizeof bare, "%s+%#" PRIx64 "\n", object, symbol->address);
    if (stack->holder == 0)
        stack->holder = trace_builder_name(all->builder, object, strlen(object));
    /* Python's own frames tell more than its interpreter's. */
    if (text->count != 0 && BEGINS_WITH(object, "python", "libpython"))
        return;
    for (const char *line = symbol->text != NULL ? symbol->text : bare; *line != '\0';) {
        size_t length = strcspn(line, "\n");
        bool kept = text->count != 0 || !only_passes_on(line, length, object);
        if (kept && text->count == 0)
            stack->holder = symbol->text != NULL
                                ? trace_builder_name(all->builder, line, length)
                                : trace_builder_name(all->builder, object, strlen(object));
        if (kept)
            put_line(all, text, line, length);
        line += length + 1;
    }
}

static void number_stack(trace_flight_stacks *all, trace_flight_stack *stack, trace_array *text)
{
    text->count = 0;
    for (size_t i = 1; i <= frames_in(all, stack->index); i++) {
        char frame[MR_FLIGHT_FRAME_SIZE];
        uint32_t index = all->words[stack->index + i];
        const uint32_t *native = trace_index_find(&all->places, NATIVE | index);
        if (native != NULL) {
            put_native(all, TRACE_AT(&all->natives, trace_symbol, *native), stack, text);
        } else {
            trace_clean_text(frame, strlen(copy_text(all, index, frame)));
            put_line(all, text, frame, strlen(frame));
        }
    }
    if (text->count != 0)
        stack->text = trace_strings_add(&all->builder->strings, text->items, text->count - 1,
                                        all->builder->report);
}

void trace_flight_finish_stacks(trace_flight_stacks *all)
{
    trace_report *report = all->builder->report;
    trace_array text = {0};
    trace_symbol **order = (trace_symbol **)calloc(all->natives.count + 1, sizeof(trace_symbol *));
    if (order == NULL)
        trace_set_error(report, "out of memory");
    for (size_t i = 0; order != NULL && i < all->natives.count; i++)
        order[i] = TRACE_AT(&all->natives, trace_symbol, i);
    if (order != NULL && !report->failed)
        trace_find_symbols(order, all->natives.count);
    for (size_t i = 0; i < all->stacks.count && !report->failed; i++)
        number_stack(all, TRACE_AT(&all->stacks, trace_flight_stack, i), &text);
    free((void *)order);
    free(text.items);
}

trace_flight_stack trace_flight_stack_at(const trace_flight_stacks *all, uint32_t index)
{
    const uint32_t *known = trace_index_find(&all->places, index);
    return known != NULL ? *TRACE_AT(&all->stacks, trace_flight_stack, *known)
                         : (trace_flight_stack){0};
}

uint32_t trace_flight_name_at(const trace_flight_stacks *all, uint32_t index)
{
    char name[MR_FLIGHT_FRAME_SIZE];
    return trace_builder_name(all->builder, name, strlen(copy_text(all, index, name)));
}

void trace_flight_stacks_destroy(trace_flight_stacks *all)
{
    for (size_t i = 0; i < all->natives.count; i++) {
        free((void *)TRACE_AT(&all->natives, trace_symbol, i)->path);
        free(TRACE_AT(&all->natives, trace_symbol, i)->text);
    }
    trace_index_destroy(&all->places);
    free(all->stacks.items);
    free(all->natives.items);
}
