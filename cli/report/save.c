#include "report/save.h"

#include "command.h"
#include "progress.h"
#include "report/page.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void write_page(const pack *data, FILE *file)
{
    (void)fputs((const char *)page_before_data, file);
    pack_write_base64(data, file);
    (void)fputs((const char *)page_after_data, file);
}

static bool write_and_close(const pack *data, FILE *file)
{
    if (file == NULL)
        return false;
    write_page(data, file);
    bool written = !ferror(file);
    return fclose(file) == 0 && written;
}

static bool replace(const pack *data, const char *path, mode_t mode)
{
    char draft[PATH_MAX + 32];
    (void)snprintf(draft, sizeof draft, "%.*s.moorage-page-XXXXXX", (int)(basename(path) - path),
                   path);
    int fd = mkstemp(draft);
    if (fd < 0)
        return false;
    /* Some file systems have no modes. */
    (void)fchmod(fd, mode);
    if (write_and_close(data, fdopen(fd, "wb")) && rename(draft, path) == 0)
        return true;
    int error = errno;
    (void)unlink(draft);
    errno = error;
    return false;
}

static bool save(const pack *data, const char *path)
{
    char target[PATH_MAX];
    struct stat info;
    if (lstat(path, &info) != 0) {
        mode_t mask = umask(0);
        (void)umask(mask);
        return replace(data, path, DEFFILEMODE & ~mask);
    }
    if (realpath(path, target) != NULL && stat(target, &info) == 0 && S_ISREG(info.st_mode) &&
        info.st_size != 0)
        return access(target, W_OK) == 0 && replace(data, target, info.st_mode & ACCESSPERMS);
    /* Nothing can be lost here, and the caller may hold the file open, as with /dev/stdout. */
    return write_and_close(data, fopen(path, "wbe"));
}

bool page_save(const pack *data, const char *path)
{
    cli_progress_clear();
    if (strcmp(path, "-") == 0) {
        write_page(data, stdout);
        return true;
    }
    /* So that passing ulimit -f is an error like any other. */
    (void)signal(SIGXFSZ, SIG_IGN);
    if (save(data, path))
        return true;
    cli_complain("cannot write %s: %s", path, strerror(errno));
    return false;
}

bool page_is_other_file(const char *path)
{
    char head[512] = "";
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0)
        return false;
    FILE *file = fopen(path, "rbe");
    if (file != NULL) {
        (void)!fread(head, 1, sizeof head - 1, file);
        (void)fclose(file);
    }
    return strstr(head, "<title>Moorage report</title>") == NULL;
}

bool page_may_replace(const char *option, const char *path)
{
    if (!page_is_other_file(path))
        return true;
    cli_complain(
        "%s would replace %s, which is not a report; choose another name, or remove that file",
        option, path);
    return false;
}
