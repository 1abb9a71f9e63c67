/* For the programs whose instructions are counted, which use no test framework. */
#ifndef TESTS_API_MUST_H
#define TESTS_API_MUST_H

#include <moorage/moorage.h>

#include <stdio.h>
#include <stdlib.h>

static inline void must(moor_status status)
{
    if (status == MOOR_OK)
        return;
    (void)fprintf(stderr, "%s\n", moor_error_message());
    exit(EXIT_FAILURE);
}

#endif
