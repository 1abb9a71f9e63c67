/* The invariants that trace.h states for any trace that loads, for the tests and the fuzzers. */
#ifndef TESTS_CLI_INVARIANTS_H
#define TESTS_CLI_INVARIANTS_H

#include "trace/trace.h"

/* NULL, or the condition that does not hold. For a trace that is not lean. */
const char *broken_invariant(const trace *loaded);

#endif
