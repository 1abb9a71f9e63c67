/* What the tests of sharing have in common. */
#ifndef TESTS_SHARE_SHARING_H
#define TESTS_SHARE_SHARING_H

#include "support/child.h"
#include "support/scene.h"

#include <moorage/share.h>

/* Such a limit keeps every page to the smallest size, so that this block has more pages than fit in
 * one message. */
#define SMALL_PAGES_LIMIT (128 * PAGE)
#define LARGE (18 * PAGE + 1001)

static inline size_t descriptors(void)
{
    return entries_of("/proc/self/fd");
}

static inline moor_ticket ticket_for(const void *pointer)
{
    moor_ticket ticket;
    assert_ok(moor_export(ctx, pointer, &ticket));
    return ticket;
}

static inline char *imported(moor_context *context, const moor_ticket *ticket, size_t expected)
{
    void *pointer = NULL;
    size_t size = 0;
    assert_ok(moor_import(context, ticket, 0, &pointer, &size));
    assert_int_equal(size, expected);
    return pointer;
}

static inline void assert_refused(moor_context *context, const void *ticket, moor_status status,
                                  const char *words)
{
    void *pointer = NULL;
    assert_status(moor_import(context, ticket, 0, &pointer, NULL), status);
    assert_contains(moor_error_message(), words);
    assert_null(pointer);
}

#endif
