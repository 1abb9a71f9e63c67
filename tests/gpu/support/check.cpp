#include "support/check.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <stdexcept>
#include <vector>

namespace check
{
namespace
{

constexpr int EXIT_SKIPPED = 77;

struct Skipped : std::runtime_error {
    using std::runtime_error::runtime_error;
};

bool has_gpu()
{
    auto init = reinterpret_cast<int (*)(unsigned)>(driver_symbol("cuInit"));
    constexpr int STUB_LIBRARY = 34;
    constexpr int NO_DEVICE = 100;
    int result = init ? init(0) : NO_DEVICE;
    // A driver that fails in any other way should fail the tests too.
    return result != NO_DEVICE && result != STUB_LIBRARY;
}

bool passes(const Case &test)
{
    try {
        test.function();
        std::printf("ok      %s\n", test.name);
    } catch (const Skipped &reason) {
        std::printf("skipped %s: %s\n", test.name, reason.what());
    } catch (const std::exception &failure) {
        std::printf("FAILED  %s: %s\n", test.name, failure.what());
        return false;
    }
    return true;
}

} // namespace

int run(int argc, char **argv, std::initializer_list<Case> cases)
{
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    // With the default of 8 hardware queues, a stalled stream can hold up unrelated ones.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    if (!has_gpu()) {
        std::puts("skipped: no GPU");
        return EXIT_SKIPPED;
    }

    std::vector<std::string> chosen(argv + 1, argv + argc);
    unsigned ran = 0;
    unsigned failed = 0;
    for (const Case &test : cases) {
        if (!chosen.empty() && std::find(chosen.begin(), chosen.end(), test.name) == chosen.end())
            continue;
        ran++;
        failed += !passes(test);
    }
    if (ran == 0)
        std::puts("no such case");
    return ran > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

void skip(const char *reason)
{
    throw Skipped(reason);
}

void *driver_symbol(const char *name)
{
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver ? dlsym(driver, name) : nullptr;
}

void fail(const std::string &what, const char *file, int line)
{
    throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + what);
}

void succeeded(moor_status status, const char *call, const char *file, int line)
{
    if (status != MOOR_OK)
        fail(std::string(call) + ": " + moor_status_name(status) + ", " + moor_error_message(),
             file, line);
}

void succeeded(cudaError_t error, const char *call, const char *file, int line)
{
    if (error != cudaSuccess)
        fail(std::string(call) + ": " + cudaGetErrorName(error), file, line);
}

} // namespace check
