// bench_copy_beside ROUNDS: matrix products on one stream while batches keep another busy.
#include "common/report.h"
#include "common/timing.h"
#include "copy/scene.h"

#include <cublas_v2.h>

namespace
{

using namespace bench;

void check(cublasStatus_t status)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusName(status));
}

using bench::check;

cudaEvent_t new_event()
{
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    return event;
}

class Products
{
  public:
    static constexpr int SIDE = 8192;
    static constexpr int COUNT = 40;

    explicit Products(Scene &scene) : stream_(first_streams(2)[1])
    {
        // Random signs and mantissas, as bfloat16 near 1: zeros would draw less power.
        std::vector<uint16_t> values(size_t{SIDE} * SIDE);
        size_t size = values.size() * sizeof(uint16_t);
        fill_at_random(reinterpret_cast<char *>(values.data()), size, 1);
        for (uint16_t &value : values)
            value = (value & 0x80ffU) | 0x3f00U;
        for (void *&matrix : matrices_) {
            matrix = scene.device_block(size);
            check(cudaMemcpy(matrix, values.data(), size, cudaMemcpyHostToDevice));
        }
        check(cudaDeviceSynchronize());
        check(cublasCreate(&handle_));
        check(cublasSetStream(handle_, stream_));
    }

    void queue() const
    {
        const float one = 1;
        const float zero = 0;
        check(cudaEventRecord(start_, stream_));
        for (int i = 0; i < COUNT; i++)
            check(cublasGemmEx(handle_, CUBLAS_OP_T, CUBLAS_OP_N, SIDE, SIDE, SIDE, &one,
                               matrices_[0], CUDA_R_16BF, SIDE, matrices_[1], CUDA_R_16BF, SIDE,
                               &zero, matrices_[2], CUDA_R_16BF, SIDE, CUBLAS_COMPUTE_32F,
                               CUBLAS_GEMM_DEFAULT));
        check(cudaEventRecord(end_, stream_));
    }

    bool running() const
    {
        return cudaEventQuery(end_) == cudaErrorNotReady;
    }

    double seconds_each() const
    {
        float milliseconds = 0;
        check(cudaEventSynchronize(end_));
        check(cudaEventElapsedTime(&milliseconds, start_, end_));
        return milliseconds * 1e-3 / COUNT;
    }

  private:
    cudaStream_t stream_;
    cublasHandle_t handle_ = nullptr;
    void *matrices_[3] = {};
    cudaEvent_t start_ = new_event();
    cudaEvent_t end_ = new_event();
};

struct Setting {
    const char *name;
    moor_batch_method method;
    unsigned width;
};

constexpr Setting SETTINGS[] = {
    {"width 1", MOOR_BATCH_KERNEL, 1},   {"width 2", MOOR_BATCH_KERNEL, 2},
    {"default", MOOR_BATCH_DEFAULT, 0},  {"width 8", MOOR_BATCH_KERNEL, 8},
    {"width 32", MOOR_BATCH_KERNEL, 32}, {"width 128", MOOR_BATCH_KERNEL, 128},
    {"driver", MOOR_BATCH_DRIVER, 0},
};

// One batch is always queued behind the running one. The rate is that of the batches that ended
// while the products ran.
double copy_meanwhile(const Scene &scene, const Products &products, const Batch &batch,
                      const Setting &setting)
{
    static const cudaEvent_t ends[2] = {new_event(), new_event()};
    Stopwatch watch;
    double rate = 0;
    for (size_t i = 0; products.running(); i++) {
        scene.by_moorage(batch, setting.method, setting.width);
        check(cudaEventRecord(ends[i % 2], scene.native));
        if (i == 0)
            continue;
        check(cudaEventSynchronize(ends[1 - i % 2]));
        if (products.running())
            rate = static_cast<double>(i * batch.bytes) / watch.seconds();
    }
    check(cudaStreamSynchronize(scene.native));
    return rate;
}

} // namespace

int main(int argc, char **argv)
{
    return report_failures([&] {
        if (argc != 2)
            throw std::invalid_argument("usage: bench_copy_beside ROUNDS");
        Scene scene;
        Products products(scene);
        Batch batch = scene.scatter(true, 32 * KiB, 4096);
        for (const Setting &setting : SETTINGS) {
            scene.verify(batch, [&] {
                products.queue();
                scene.by_moorage(batch, setting.method, setting.width);
            });
        }
        check(cudaDeviceSynchronize());
        for (unsigned long round = 0; round < std::stoul(argv[1]); round++) {
            for (const Setting &setting : SETTINGS) {
                products.queue();
                Report report;
                report.add("setting", setting.name).add("alone", products.seconds_each());
                products.queue();
                report.add("rate", copy_meanwhile(scene, products, batch, setting));
                report.add("beside", products.seconds_each()).print();
            }
        }
    });
}
