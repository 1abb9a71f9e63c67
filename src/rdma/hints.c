#include "rdma/hints.h"

#include "base/meta.h"

/* A node is its cells, and after them a link for when it is spare. */
static uintptr_t *node_in(uintptr_t cell)
{
    return (cell & MR_HINT_NODE) ? (uintptr_t *)(cell - MR_HINT_NODE) : NULL;
}

static void put_spare(mr_hints *hints, uintptr_t *node, unsigned level)
{
    node[mr_hint_width(level)] = (uintptr_t)hints->spare[level];
    hints->spare[level] = node;
}

static uintptr_t *take_spare(mr_hints *hints, unsigned level)
{
    uintptr_t *node = hints->spare[level];
    if (node != NULL)
        hints->spare[level] = (uintptr_t *)node[mr_hint_width(level)];
    return node;
}

/* Puts a node of `level` in place of a cell, whose record it inherits. */
static void split(mr_hints *hints, uintptr_t *cell, unsigned level)
{
    uintptr_t *node = take_spare(hints, level);
    if (node == NULL && (node = mr_meta_alloc((mr_hint_width(level) + 1) * sizeof *node)) == NULL)
        return;
    for (size_t i = 0; i < mr_hint_width(level); i++)
        MR_STORE(node[i], *cell);
    MR_STORE(*cell, (uintptr_t)node + MR_HINT_NODE);
}

static bool is_empty(const uintptr_t *node, unsigned level)
{
    for (size_t i = 0; i < mr_hint_width(level); i++) {
        if (node[i] != 0)
            return false;
    }
    return true;
}

typedef struct {
    mr_hints *hints;
    uintptr_t record;
    bool adding;
} change;

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the levels. */
static void apply(const change *what, uintptr_t *node, unsigned level, uintptr_t at, uintptr_t end)
{
    size_t span = (size_t)1 << mr_hint_shift(level);
    for (uintptr_t stop; at < end; at = stop) {
        uintptr_t *cell = &node[mr_hint_cell(at, level)];
        stop = mr_min(mr_align_down(at, span) + span, end);
        bool fills = stop - at == span || level == MR_HINT_LEVELS - 1;
        if (what->adding && !fills && node_in(*cell) == NULL)
            split(what->hints, cell, level + 1);
        uintptr_t *below = node_in(*cell);
        if (below == NULL) {
            if (what->adding ? fills : *cell == what->record)
                MR_STORE(*cell, what->adding ? what->record : 0);
            continue;
        }
        apply(what, below, level + 1, at, stop);
        if (!what->adding && is_empty(below, level + 1)) {
            MR_STORE(*cell, 0);
            put_spare(what->hints, below, level + 1);
        }
    }
}

void mr_hints_add(mr_hints *hints, uintptr_t start, uintptr_t end, const void *record)
{
    apply(&(change){hints, (uintptr_t)record, true}, hints->root, 0, start, end);
}

void mr_hints_remove(mr_hints *hints, uintptr_t start, uintptr_t end, const void *record)
{
    apply(&(change){hints, (uintptr_t)record, false}, hints->root, 0, start, end);
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise. */
static void free_below(const uintptr_t *node, unsigned level)
{
    for (size_t i = 0; i < mr_hint_width(level); i++) {
        uintptr_t *below = node_in(node[i]);
        if (below != NULL)
            free_below(below, level + 1);
        mr_meta_free(below);
    }
}

void mr_hints_destroy(mr_hints *hints)
{
    free_below(hints->root, 0);
    for (unsigned level = 1; level < MR_HINT_LEVELS; level++) {
        while (hints->spare[level] != NULL)
            mr_meta_free(take_spare(hints, level));
    }
}
