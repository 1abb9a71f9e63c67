#include "run/hooks.h"

#include "base/util.h"
#include "command.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libmoorage-preload.so"
#define SITE "torch/site"

/* `root` is a pattern for glob from the command's own folder, and the others lead on from there. */
typedef struct layout {
    const char *root;
    const char *library;
    const char *package;
} layout;

static const layout layouts[] = {
#ifdef WHEEL_VERSION
    {"../moorage", "lib", "."}, /* pip's --target */
    /* A virtual environment, --user or a prefix, where another Python may have another release. */
    {"../lib*/python3*/*-packages/moorage-" WHEEL_VERSION ".dist-info/../moorage", "lib", "."},
    {"../../moorage", "lib", "."}, /* the copy inside the package */
#else
    {".", ".", "python/moorage"}, /* a build */
    {BINDIR_TO_LIBDIR, ".", "moorage"},
#endif
};

/* Only the folder is resolved, since a build's package is made of links into the checkout. */
static bool is_in(const char *root, const char *part, const char *name, char path[PATH_MAX])
{
    char folder[2 * PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s/%s", root, part);
    if (realpath(folder, path) == NULL)
        return false;
    size_t length = strlen(path);
    (void)snprintf(path + length, PATH_MAX - length, "/%s", name);
    return access(path, R_OK) == 0;
}

static void list_roots(const layout *one, glob_t *roots)
{
    char command[PATH_MAX] = "";
    char pattern[3 * PATH_MAX];
    size_t used = 0;
    if (readlink("/proc/self/exe", command, sizeof command - 1) <= 0)
        return;
    for (const char *at = dirname(command); *at != '\0'; at++) {
        if (strchr("*?[\\", *at) != NULL)
            pattern[used++] = '\\';
        pattern[used++] = *at;
    }
    (void)snprintf(pattern + used, sizeof pattern - used, "/%s", one->root);
    (void)glob(pattern, 0, NULL, roots);
}

static bool find(bool in_package, const char *name, char path[PATH_MAX])
{
    static glob_t roots[MR_COUNT(layouts)]; /* kept for the next file */
    for (size_t i = 0; i < MR_COUNT(layouts); i++) {
        const char *part = in_package ? layouts[i].package : layouts[i].library;
        if (roots[i].gl_pathc == 0)
            list_roots(&layouts[i], &roots[i]);
        for (size_t k = 0; k < roots[i].gl_pathc; k++) {
            if (!is_in(roots[i].gl_pathv[k], part, name, path))
                continue;
            if (strchr(path, ':') == NULL)
                return true;
            cli_complain("cannot use %s: a path in a list cannot have a colon", path);
            return false;
        }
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
    return find(false, LIBRARY, path) &&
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
           (find(true, SITE, path) && set_list("PYTHONPATH", path, others));
}
