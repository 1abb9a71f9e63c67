#include "base/system.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"

#ifdef MR_TEST_SWITCHES
const char *mr_system_root = "";
#else
#define mr_system_root ""
#endif

const char *mr_system_prefix(void)
{
    return mr_system_root;
}

FILE *mr_system_open(const char *folder, const char *name)
{
    char path[2 * MR_PATH_SIZE];
    int length = snprintf(path, sizeof path, "%s%s/%s", mr_system_root, folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

static const char *after_key(const char *line, const char *key)
{
    size_t length = strlen(key);
    if (length == 0)
        return line;
    for (const char *at = line; (at = strstr(at, key)) != NULL; at++) {
        if ((at == line || at[-1] == ' ') && isspace((unsigned char)at[length]))
            return at + length;
    }
    return NULL;
}

bool mr_system_number(const char *folder, const char *name, const char *key, size_t *number)
{
    char line[256];
    const char *text = NULL;
    FILE *file = mr_system_open(folder, name);
    if (file == NULL)
        return false;
    while (text == NULL && fgets(line, sizeof line, file) != NULL)
        text = after_key(line, key);
    (void)fclose(file);
    if (text == NULL)
        return false;
    text += strspn(text, " \t");
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    size_t value = strtoull(text, &end, 10);
    *number = strncmp(end, " kB", 3) == 0 ? value << 10 : value;
    return true;
}

size_t mr_system_page(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool lists(const char *controllers, const char *wanted)
{
    for (const char *at = controllers; *at != '\0'; at += strspn(at, ",")) {
        size_t length = strcspn(at, ",");
        if (length == strlen(wanted) && strncmp(at, wanted, length) == 0)
            return true;
        at += length;
    }
    return false;
}

/* A line is "number:controllers:path". In a container the path may be the host's, of which only the
 * end is mounted; then the levels between are missing and the mount itself is the cgroup. */
static bool read_membership(char *line, const char *controller, mr_cgroup *cgroup)
{
    char *controllers = strchr(line, ':');
    char *path = controllers != NULL ? strchr(++controllers, ':') : NULL;
    if (path == NULL)
        return false;
    *path++ = '\0';
    path[strcspn(path, "\n")] = '\0';
    bool unified = *controllers == '\0';
    if (!unified && !lists(controllers, controller))
        return false;
    cgroup->unified = unified;
    cgroup->mount_length = strlen(CGROUP_MOUNT) + (unified ? 0 : 1 + strlen(controller));
    (void)snprintf(cgroup->folder, sizeof cgroup->folder, CGROUP_MOUNT "%s%s%s", unified ? "" : "/",
                   unified ? "" : controller, strcmp(path, "/") == 0 ? "" : path);
    return true;
}

bool mr_cgroup_find(const char *controller, mr_cgroup *cgroup)
{
    char line[MR_PATH_SIZE];
    bool found = false;
    FILE *file = mr_system_open("/proc/self", "cgroup");
    if (file == NULL)
        return false;
    /* Where both versions are mounted, a controller that version 1 lists is that one's. */
    while ((!found || cgroup->unified) && fgets(line, sizeof line, file) != NULL)
        found |= read_membership(line, controller, cgroup);
    (void)fclose(file);
    return found;
}

bool mr_cgroup_parent(mr_cgroup *cgroup)
{
    char *last = strrchr(cgroup->folder + cgroup->mount_length, '/');
    if (last != NULL)
        *last = '\0';
    return last != NULL;
}
