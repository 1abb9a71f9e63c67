#include "doctor/checks.h"

#include "backend/backend.h"
#include "base/system.h"
#include "variables.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

doctor_line doctor_read(const char *folder, const char *name, const char *key)
{
    doctor_line found = {""};
    doctor_line line;
    FILE *file = mr_system_open(folder, name);
    if (file == NULL)
        return found;
    while (found.text[0] == '\0' && fgets(line.text, sizeof line.text, file) != NULL) {
        if (strncmp(line.text, key, strlen(key)) != 0)
            continue;
        const char *rest = line.text + strlen(key);
        rest += strspn(rest, " \t");
        memcpy(found.text, rest, strcspn(rest, "\n"));
    }
    (void)fclose(file);
    return found;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

size_t doctor_list(const char *folder, doctor_entry_fn *callback, void *user)
{
    char path[MR_PATH_SIZE];
    struct dirent **entries;
    (void)snprintf(path, sizeof path, "%s%s", mr_system_prefix(), folder);
    int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0)
        return 0;
    for (int i = 0; i < count; i++) {
        (void)snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (callback != NULL)
            callback(user, path, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return (size_t)count;
}

static void report_inaccessible(doctor_output *output, const char *topic, const char *path,
                                size_t more)
{
    struct stat info = {0};
    char fix[MR_PATH_SIZE + 64];
    char others[48] = "";
    const char *name = path + strlen(mr_system_prefix());
    bool group_may = stat(path, &info) == 0 && (info.st_mode & 060) == 060 && info.st_gid != 0;
    const struct group *group = getgrgid(info.st_gid);
    if ((info.st_mode & 06) == 06)
        (void)snprintf(fix, sizeof fix, "docker run --device %s ...  # or ask the scheduler for it",
                       name);
    else if (group_may && group != NULL)
        (void)snprintf(fix, sizeof fix, "sudo usermod -aG %s $USER  # and log in again",
                       group->gr_name);
    else if (group_may)
        (void)snprintf(fix, sizeof fix, "docker run --group-add %u ...", info.st_gid);
    else
        (void)snprintf(fix, sizeof fix, "sudo setfacl -m u:$USER:rw %s", name);
    if (more != 0)
        (void)snprintf(others, sizeof others, ", nor %zu more like it", more);
    doctor_report(output,
                  &(doctor_finding){.topic = topic,
                                    .status = DOCTOR_WARNING,
                                    .meaning = "The driver cannot use what lies behind it.",
                                    .fix = fix},
                  "this user may not read and write %s%s", name, others);
}

void doctor_check_files(doctor_output *output, const char *topic, const doctor_files *files)
{
    doctor_finding absent = {.topic = topic, .status = DOCTOR_WARNING, .fix = files->if_absent};
    char names[128] = "";
    for (const char *const *pattern = files->patterns; *pattern != NULL; pattern++) {
        char path[MR_PATH_SIZE];
        glob_t found;
        const char *closed = NULL;
        size_t count = 0;
        (void)snprintf(path, sizeof path, "%s%s", mr_system_prefix(), *pattern);
        if (glob(path, 0, NULL, &found) != 0) {
            size_t used = strlen(names);
            (void)snprintf(names + used, sizeof names - used, "%s%s", used != 0 ? ", " : "",
                           *pattern);
            continue;
        }
        for (size_t i = 0; i < found.gl_pathc; i++) {
            if (faccessat(AT_FDCWD, found.gl_pathv[i], R_OK | W_OK, AT_EACCESS) != 0 &&
                count++ == 0)
                closed = found.gl_pathv[i];
        }
        if (closed != NULL)
            report_inaccessible(output, topic, closed, count - 1);
        globfree(&found);
    }
    if (names[0] != '\0' && files->if_absent != NULL)
        doctor_report(output, &absent, "there is no %s", names);
}

/* The driver has a check of its own. */
static moor_status read_settings(mr_settings *settings)
{
    mr_backend *backend;
    moor_status status = mr_settings_read(NULL, settings);
    if (status != MOOR_OK || settings->backend == NULL || doctor_is_vendors(settings->backend))
        return status;
    status = mr_backend_open(settings->backend, &backend);
    if (status == MOOR_OK)
        backend->ops->close(backend);
    return status;
}

static bool hides_devices(const char *variable)
{
    const char *ending = strstr(variable, "_VISIBLE_DEVICES=");
    return (ending != NULL && ending < strchr(variable, '=')) ||
           strncmp(variable, "GPU_DEVICE_ORDINAL=", 19) == 0;
}

static void check_settings(doctor_output *output, mr_settings *settings)
{
    doctor_finding finding = {.topic = "settings", .status = DOCTOR_NOTE};
    for (char **variable = environ; *variable != NULL; variable++) {
        const char *nearest = cli_misspelt(*variable);
        if (nearest != NULL)
            doctor_report(output,
                          &(doctor_finding){.topic = finding.topic,
                                            .status = DOCTOR_WARNING,
                                            .meaning = "Nothing reads it, so it has no effect."},
                          "%s; the nearest name is %s", *variable, nearest);
        else if (strncmp(*variable, "MOORAGE_", 8) == 0 || hides_devices(*variable))
            doctor_report(output, &finding, "%s", *variable);
    }
    if (read_settings(settings) == MOOR_OK)
        return;
    finding.status = DOCTOR_PROBLEM;
    finding.meaning = "moor_open fails.";
    finding.fix = "unset that variable, or export a value that it takes";
    doctor_report(output, &finding, "%s", moor_error_message());
}

void doctor_check_all(doctor_output *output)
{
    mr_settings settings = {0};
    doctor_begin(output);
    check_settings(output, &settings);
    doctor_devices devices = doctor_check_accelerators(output, &settings);
    doctor_check_host(output, &settings);
    doctor_check_rdma(output, &devices);
    doctor_end(output);
}
