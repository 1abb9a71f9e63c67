#include "allocators/malloc_async.h"
#include "common/worker.h"

int main()
{
    return bench::Worker<bench::MallocAsync>::serve();
}
