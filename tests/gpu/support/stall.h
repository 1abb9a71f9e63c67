// Holding a stream still, so that the test and not the scheduler decides what has run.
#ifndef TESTS_GPU_SUPPORT_STALL_H
#define TESTS_GPU_SUPPORT_STALL_H

#include "support/kernels.h"

// Make it before any stream is stalled: taking and returning its flags can wait for the device.
class Stall
{
  public:
    Stall();
    Stall(const Stall &) = delete;
    Stall &operator=(const Stall &) = delete;
    ~Stall();

    // Later work on the stream waits for release(). It gives up after that long, so that a
    // host which wrongly waits for it is a failed check and not a hang. Use it once.
    void hold(cudaStream_t stream, unsigned most_milliseconds = 5000);

    bool holding() const;
    void release();

  private:
    SpinFlags *flags_ = nullptr;
};

// Gives a stream's work the chance to overtake a stall. It returns all the same if the stream was
// made to wait for the stalled one, which is a right answer too.
void let_run(cudaStream_t stream);

#endif
