// The hardware tests' checks and runner. A failed check throws, so fixtures unwind and the next
// case still runs; start threads with std::async so that their failures arrive too.
#ifndef TESTS_GPU_SUPPORT_CHECK_H
#define TESTS_GPU_SUPPORT_CHECK_H

#include <moorage/moorage.h>

#include <cuda_runtime_api.h>

#include <initializer_list>
#include <sstream>
#include <string>

// Takes a moor_status or a cudaError_t.
#define CHECK_OK(call) check::succeeded((call), #call, __FILE__, __LINE__)

#define CHECK(condition) ((condition) ? void() : check::fail(#condition, __FILE__, __LINE__))

// A comparison that shows both values when it fails.
#define CHECK_THAT(left, relation, right)                                                          \
    check::compare((left), (right), [](auto a, auto b) { return a relation b; },                   \
                   #left " " #relation " " #right, __FILE__, __LINE__)

#define CASE(function) (check::Case{#function, function})

namespace check
{

struct Case {
    const char *name;
    void (*function)();
};

// Runs the cases named on the command line, or all, and gives the exit status: 77 without a GPU.
// It makes no CUDA context.
int run(int argc, char **argv, std::initializer_list<Case> cases);

// Ends a case whose situation this device or driver does not allow.
[[noreturn]] void skip(const char *reason);

// Looks up a function of the driver, which is not linked so that the tests start without it.
void *driver_symbol(const char *name);

[[noreturn]] void fail(const std::string &what, const char *file, int line);
void succeeded(moor_status status, const char *call, const char *file, int line);
void succeeded(cudaError_t error, const char *call, const char *file, int line);

template <class Left, class Right, class Relation>
void compare(Left left, Right right, Relation holds, const char *text, const char *file, int line)
{
    if (holds(left, right))
        return;
    std::ostringstream what;
    what << text << ", with " << left << " and " << right;
    fail(what.str(), file, line);
}

} // namespace check

#endif
