#include "support/stall.h"
#include "support/check.h"

#include <chrono>
#include <thread>

Stall::Stall()
{
    // With unified addressing the device reaches it at the same address.
    void *memory = nullptr;
    CHECK_OK(cudaHostAlloc(&memory, sizeof(SpinFlags), cudaHostAllocMapped));
    flags_ = new (memory) SpinFlags{0, 0};
}

Stall::~Stall()
{
    release();
    cudaDeviceSynchronize();
    cudaFreeHost(flags_);
}

void Stall::hold(cudaStream_t stream, unsigned most_milliseconds)
{
    queue_spin(stream, most_milliseconds * 1000, flags_);
}

bool Stall::holding() const
{
    return !flags_->ended;
}

void Stall::release()
{
    flags_->released = 1;
}

void let_run(cudaStream_t stream)
{
    for (int tries = 0; tries < 300 && cudaStreamQuery(stream) == cudaErrorNotReady; tries++)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (cudaPeekAtLastError() == cudaErrorNotReady)
        cudaGetLastError();
}
