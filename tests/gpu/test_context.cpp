// Moorage shares the device's primary context, makes it only when needed, and leaves each thread's
// current context as it was. The first case needs a process that has not used the runtime yet.
#include "support/fixtures.h"

#include <cuda.h>

#include <future>

namespace
{

template <class... Arguments>
void call_driver(const char *name, Arguments... arguments)
{
    auto function = reinterpret_cast<CUresult (*)(Arguments...)>(check::driver_symbol(name));
    CUresult result = function ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_SUCCESS)
        check::fail(std::string(name) + ": error " + std::to_string(result), __FILE__, __LINE__);
}

CUcontext current_context()
{
    CUcontext context = nullptr;
    call_driver("cuCtxGetCurrent", &context);
    return context;
}

bool primary_context_exists()
{
    unsigned flags = 0;
    int active = 0;
    call_driver("cuDevicePrimaryCtxGetState", CUdevice{0}, &flags, &active);
    return active != 0;
}

moor_context *open_cuda()
{
    moor_options options = MOOR_OPTIONS_INIT;
    options.backend = "cuda";
    moor_context *context = nullptr;
    CHECK_OK(moor_open(&options, &context));
    return context;
}

// Goes through the calls that need the driver, checking after each.
void check_that_calls_leave_current(CUcontext expected)
{
    auto still = [expected](moor_status status) {
        CHECK_OK(status);
        return current_context() == expected;
    };
    moor_context *context = open_cuda();
    moor_stream *attached = nullptr;
    CHECK(still(moor_stream_create(context, 0, &attached)));
    moor_stream *raw = moor_stream_raw(moor_stream_native(attached));
    moor_stream *streams[] = {nullptr, attached, raw, MOOR_STREAM_PER_THREAD, MOOR_STREAM_UNKNOWN};
    for (moor_kind kind : {MOOR_DEVICE, MOOR_PINNED}) {
        moor_pool *pool = nullptr;
        CHECK(still(moor_pool_default(context, kind, 0, &pool)));
        for (moor_stream *stream : streams) {
            void *pointer = nullptr;
            CHECK(still(moor_alloc(pool, MiB, stream, &pointer)));
            CHECK(still(moor_use(context, pointer, attached)));
            CHECK(still(moor_free(context, pointer, stream)));
        }
        CHECK(still(moor_pool_trim(pool, 0)));
    }
    CHECK(still(moor_stream_detach(attached)));
    CHECK(still(moor_close(context)));
}

void no_context_until_first_use()
{
    CHECK(!primary_context_exists());
    moor_context *context = open_cuda();
    CHECK_THAT(moor_device_count(context), >=, 1);
    CHECK(!primary_context_exists());

    moor_pool *pool = nullptr;
    void *pointer = nullptr;
    CHECK_OK(moor_pool_default(context, MOOR_DEVICE, 0, &pool));
    CHECK_OK(moor_alloc(pool, MiB, nullptr, &pointer));
    CHECK(primary_context_exists());
    CHECK(current_context() == nullptr);

    // The runtime arrives second, and finds the memory usable.
    queue_verify(nullptr, Fixture::stamp(pointer, MiB, LEGACY));
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(moor_close(context));
}

void the_primary_context_is_shared_and_outlives_close()
{
    void *own = nullptr;
    CHECK_OK(cudaMalloc(&own, MiB));
    Block block = Fixture::stamp(own, MiB, LEGACY);
    {
        Fixture fixture;
        Stream stream = fixture.attached_stream();
        fixture.filled(MiB, stream);
        CUcontext of_stream = nullptr;
        call_driver("cuStreamGetCtx", stream.native, &of_stream);
        CHECK(of_stream != nullptr && of_stream == current_context());
    }
    queue_verify(nullptr, block);
    CHECK_THAT(take_wrong_words(), ==, 0U);
    CHECK_OK(cudaFree(own));
}

void the_primary_context_stays_current()
{
    CHECK_OK(cudaSetDevice(0));
    CHECK(current_context() != nullptr);
    check_that_calls_leave_current(current_context());
}

void a_thread_without_a_context_gets_none()
{
    CHECK_OK(cudaSetDevice(0));
    std::async(std::launch::async, check_that_calls_leave_current, nullptr).get();
}

void another_context_stays_current()
{
    CHECK_OK(cudaSetDevice(0));
    std::async(std::launch::async, [] {
        CUcontext own = nullptr;
        call_driver("cuCtxCreate_v2", &own, 0U, CUdevice{0});
        check_that_calls_leave_current(own);
        call_driver("cuCtxDestroy_v2", own);
    }).get();
}

} // namespace

int main(int argc, char **argv)
{
    return check::run(argc, argv,
                      {
                          CASE(no_context_until_first_use),
                          CASE(the_primary_context_is_shared_and_outlives_close),
                          CASE(the_primary_context_stays_current),
                          CASE(a_thread_without_a_context_gets_none),
                          CASE(another_context_stays_current),
                      });
}
