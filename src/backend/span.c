#include "backend/span.h"

#include <stddef.h>

/* A hash of the node's own address serves as the priority, so its key may change in place. */
static uint64_t priority(const mr_span *span)
{
    uint64_t bits = (uintptr_t)span * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

void mr_span_insert(mr_span **tree, mr_span *span)
{
    uint64_t rank = priority(span);
    while (*tree != NULL && priority(*tree) > rank)
        tree = span->start < (*tree)->start ? &(*tree)->left : &(*tree)->right;

    mr_span **lower = &span->left;
    mr_span **higher = &span->right;
    for (mr_span *rest = *tree; rest != NULL;) {
        if (rest->start < span->start) {
            *lower = rest;
            lower = &rest->right;
            rest = rest->right;
        } else {
            *higher = rest;
            higher = &rest->left;
            rest = rest->left;
        }
    }
    *lower = NULL;
    *higher = NULL;
    *tree = span;
}

void mr_span_remove(mr_span **tree, const mr_span *span)
{
    while (*tree != span)
        tree = span->start < (*tree)->start ? &(*tree)->left : &(*tree)->right;

    mr_span *lower = span->left;
    mr_span *higher = span->right;
    while (lower != NULL && higher != NULL) {
        if (priority(lower) > priority(higher)) {
            *tree = lower;
            tree = &lower->right;
            lower = lower->right;
        } else {
            *tree = higher;
            tree = &higher->left;
            higher = higher->left;
        }
    }
    *tree = lower != NULL ? lower : higher;
}

mr_span *mr_span_first(mr_span *tree, uint64_t start, uint64_t end)
{
    mr_span *found = NULL;
    while (tree != NULL && start < end) {
        if (tree->end > start) {
            found = tree;
            tree = tree->start > start ? tree->left : NULL;
        } else {
            tree = tree->right;
        }
    }
    return found != NULL && found->start < end ? found : NULL;
}

mr_span *mr_span_at(mr_span *tree, uint64_t at)
{
    return mr_span_first(tree, at, at + 1);
}

mr_span *mr_span_exact(mr_span *tree, uint64_t start, uint64_t size)
{
    mr_span *span = mr_span_at(tree, start);
    return span != NULL && span->start == start && span->end - start == size ? span : NULL;
}
