#ifndef BENCH_SLACK_WORK_H
#define BENCH_SLACK_WORK_H

#include <cuda_runtime_api.h>

namespace bench
{

// Queues a kernel that writes bytes spread over the block and lasts `microseconds`. It is one
// thread block wide, so kernels of different streams overlap unless something makes them wait.
void queue_work(cudaStream_t stream, void *block, size_t size, unsigned microseconds);

} // namespace bench

#endif
