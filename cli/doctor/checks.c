#include "doctor/checks.h"

#include "backend/backend.h"
#include "base/system.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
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

size_t doctor_list(const char *folder, doctor_visit *visit, void *user)
{
    char path[MR_PATH_SIZE];
    struct dirent **entries;
    (void)snprintf(path, sizeof path, "%s%s", mr_system_root, folder);
    int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0)
        return 0;
    for (int i = 0; i < count; i++) {
        (void)snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        visit(user, path, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return (size_t)count;
}

/* The driver has a check of its own. */
static moor_status read_settings(mr_settings *settings)
{
    mr_backend *backend;
    moor_status status = mr_settings_read(NULL, settings);
    if (status != MOOR_OK || settings->backend == NULL || strcmp(settings->backend, "cuda") == 0)
        return status;
    status = mr_backend_open(settings->backend, &backend);
    if (status == MOOR_OK)
        backend->ops->close(backend);
    return status;
}

static void check_settings(doctor_chart *chart, mr_settings *settings)
{
    doctor_finding finding = {.topic = "settings", .status = DOCTOR_NOTE};
    for (char **variable = environ; *variable != NULL; variable++) {
        if (strncmp(*variable, "MOORAGE_", 8) == 0 ||
            strncmp(*variable, "CUDA_VISIBLE_DEVICES=", 21) == 0)
            doctor_say(chart, &finding, "%s", *variable);
    }
    if (read_settings(settings) == MOOR_OK)
        return;
    finding.status = DOCTOR_PROBLEM;
    finding.meaning = "moor_open fails.";
    finding.fix = "unset that variable, or export a value that it takes";
    doctor_say(chart, &finding, "%s", moor_error_message());
}

void doctor_examine(doctor_chart *chart)
{
    mr_settings settings = {0};
    doctor_begin(chart);
    check_settings(chart, &settings);
    doctor_check_accelerators(chart, &settings);
    doctor_check_host(chart, &settings);
    doctor_check_rdma(chart);
    doctor_end(chart);
}
