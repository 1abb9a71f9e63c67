/* What trace.h promises of any trace that loads, for the tests and the fuzzers. */
#ifndef TESTS_CLI_PROMISES_H
#define TESTS_CLI_PROMISES_H

#include "trace/trace.h"

/* NULL, or the condition that does not hold. For a trace that is not lean. */
const char *broken_promise(const trace *loaded);

#endif
