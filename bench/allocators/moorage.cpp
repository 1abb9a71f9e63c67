#include "allocators/moorage.h"
#include "common/worker.h"

#include <cstring>

int main(int argc, char **argv)
{
    using namespace bench;
    if (argc > 1 && std::strcmp(argv[1], "--raw") == 0)
        return Worker<Moorage<Handles::raw>>::serve();
    if (argc > 1 && std::strcmp(argv[1], "--announced") == 0)
        return Worker<Moorage<Handles::announced>>::serve();
    return Worker<Moorage<Handles::attached>>::serve();
}
