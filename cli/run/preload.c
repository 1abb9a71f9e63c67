#include "run/preload.h"

#include "command.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY "libmoorage-preload.so"

/* From the command's own folder: in a build, in an installation, and in the Python package. */
static bool find(char path[PATH_MAX])
{
    static const char *const folders[] = {".", BINDIR_TO_LIBDIR, "../lib"};
    char command[PATH_MAX];
    const char *home = realpath("/proc/self/exe", command) != NULL ? dirname(command) : NULL;
    for (size_t i = 0; home != NULL && i < sizeof folders / sizeof *folders; i++) {
        char candidate[2 * PATH_MAX];
        (void)snprintf(candidate, sizeof candidate, "%s/%s/" LIBRARY, home, folders[i]);
        if (realpath(candidate, path) != NULL)
            return true;
    }
    return false;
}

/* It goes last, since a sanitizer's runtime has to be first. */
bool cli_preload(void)
{
    char path[PATH_MAX];
    char *list;
    const char *others = getenv("LD_PRELOAD");
    if (others == NULL)
        others = "";
    /* A run inside another keeps the outer one's. */
    if (strstr(others, LIBRARY) != NULL)
        return true;
    if (!find(path)) {
        cli_complain("cannot find " LIBRARY " beside this command or in its library folder");
        return false;
    }
    if (strpbrk(path, " :") != NULL) {
        cli_complain("cannot preload %s: the loader takes no space or colon in a path", path);
        return false;
    }
    if (asprintf(&list, "%s%s%s", others, *others != '\0' ? ":" : "", path) < 0) {
        cli_complain("out of memory");
        return false;
    }
    bool set = cli_set_variable("LD_PRELOAD", list);
    free(list);
    return set;
}
