// Allocates from the driver in several places until it runs out, for tests of `moorage run
// --report`. With an argument, it first allocates and frees a small block so many times.
#include <cstddef>
#include <cstdlib>

extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **address, size_t size);
int cuMemFree_v2(void *address);
}

#define APART __attribute__((noinline))

// As the static runtime has it.
extern "C" APART int cudaMalloc(void **address, size_t size)
{
    return cuMemAlloc_v2(address, size) != 0 ? 2 : 0;
}

namespace solver
{
template <typename Cell>
struct Grid {
    template <typename Size>
    APART static void *grow(Size cells)
    {
        void *block = nullptr;
        cudaMalloc(&block, cells * sizeof(Cell)); // grid
        return block;
    }
};
} // namespace solver

__attribute__((always_inline)) static inline void *inlined(size_t size)
{
    void *block = nullptr;
    cudaMalloc(&block, size); // inlined
    return block;
}

APART static void *outer(size_t size)
{
    return inlined(size);
}

int main(int argc, char **argv)
{
    void *context;
    void *block;
    if (cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&context, 0) != 0 ||
        cuCtxPushCurrent_v2(context) != 0)
        return 2;
    for (long i = argc > 1 ? strtol(argv[1], nullptr, 10) : 0; i > 0; i--)
        cuMemFree_v2(outer(1000));
    if (solver::Grid<double>::grow(size_t{8} << 20) == nullptr || outer(32 << 20) == nullptr)
        return 2;
    return cudaMalloc(&block, size_t{1} << 30) != 0 ? 1 : 0; // failure
}
