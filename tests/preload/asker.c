#include <dlfcn.h>

__attribute__((visibility("default"))) void ask(void *handle, const char *name, void **found);
void ask(void *handle, const char *name, void **found)
{
    *found = dlsym(handle, name);
}
