#include "run/hooks.h"

#include "command.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libmoorage-preload.so"
#define SITE "torch/site"

/* From the command's own folder: in a build, in an installation, and in the Python package. */
#define LAYOUTS 3
static const char *const library_folders[LAYOUTS] = {".", BINDIR_TO_LIBDIR, "../lib"};
static const char *const package_folders[LAYOUTS] = {"python/moorage", BINDIR_TO_LIBDIR "/moorage",
                                                     ".."};

/* Only the folder is resolved, since a build's package is made of links into the checkout. */
static bool find(const char *const folders[LAYOUTS], const char *name, char path[PATH_MAX])
{
    char command[PATH_MAX];
    const char *home = realpath("/proc/self/exe", command) != NULL ? dirname(command) : NULL;
    for (size_t i = 0; home != NULL && i < LAYOUTS; i++) {
        char folder[2 * PATH_MAX];
        (void)snprintf(folder, sizeof folder, "%s/%s", home, folders[i]);
        if (realpath(folder, path) == NULL)
            continue;
        size_t length = strlen(path);
        (void)snprintf(path + length, PATH_MAX - length, "/%s", name);
        if (access(path, R_OK) != 0)
            continue;
        if (strchr(path, ':') == NULL)
            return true;
        cli_complain("cannot use %s: a path in a list cannot have a colon", path);
        return false;
    }
    cli_complain("cannot find %s beside this command or in its library folder", name);
    return false;
}

static const char *value_of(const char *variable)
{
    const char *value = getenv(variable);
    return value != NULL ? value : "";
}

static bool set_list(const char *variable, const char *first, const char *second)
{
    char *list;
    if (asprintf(&list, "%s%s%s", first, *first != '\0' && *second != '\0' ? ":" : "", second) <
        0) {
        cli_complain("out of memory");
        return false;
    }
    bool set = cli_set_variable(variable, list);
    free(list);
    return set;
}

/* The loader ends a name at a space, but not a folder of its search path. */
static bool preload_by_name(char *path, const char *others)
{
    return set_list("LD_LIBRARY_PATH", value_of("LD_LIBRARY_PATH"), dirname(path)) &&
           set_list("LD_PRELOAD", others, LIBRARY);
}

bool cli_hook_driver(void)
{
    char path[PATH_MAX];
    const char *others = value_of("LD_PRELOAD");
    /* A run inside another keeps the outer one's. */
    if (strstr(others, LIBRARY) != NULL)
        return true;
    /* AddressSanitizer refuses to start after any other library, lest that replace malloc. */
    return find(library_folders, LIBRARY, path) &&
           set_list("ASAN_OPTIONS", "verify_asan_link_order=0", value_of("ASAN_OPTIONS")) &&
           (strchr(path, ' ') != NULL ? preload_by_name(path, others)
                                      : set_list("LD_PRELOAD", others, path));
}

bool cli_unhook_driver(void)
{
    char *list = strdup(value_of("LD_PRELOAD"));
    bool set = list != NULL && unsetenv("LD_PRELOAD") == 0;
    for (char *rest = list, *each; set && (each = strsep(&rest, " :")) != NULL;) {
        if (*each != '\0' && strstr(each, LIBRARY) == NULL)
            set = set_list("LD_PRELOAD", value_of("LD_PRELOAD"), each);
    }
    free(list);
    return set;
}

bool cli_hook_python(void)
{
    char path[PATH_MAX];
    const char *others = value_of("PYTHONPATH");
    return strstr(others, "/moorage/" SITE) != NULL ||
           (find(package_folders, SITE, path) && set_list("PYTHONPATH", path, others));
}
