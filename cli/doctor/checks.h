/* What the doctor looks at. It changes nothing, and makes no context on a device, since the job
 * that is running there may have no memory to spare. */
#ifndef CLI_DOCTOR_CHECKS_H
#define CLI_DOCTOR_CHECKS_H

#include "base/settings.h"
#include "doctor/output.h"

/* All of the checks, with the output's beginning and end. */
void doctor_check_all(doctor_output *output);

/* What RDMA needs to know of the devices that Moorage would use. */
typedef struct doctor_devices {
    bool present;
    bool export_dmabuf;
    const char *peer_memory_fix; /* or NULL */
} doctor_devices;

/* hardware.c */
doctor_devices doctor_check_accelerators(doctor_output *output, const mr_settings *settings);
bool doctor_is_vendors(const char *backend);

/* rdma.c */
void doctor_check_rdma(doctor_output *output, const doctor_devices *devices);

/* host.c */
void doctor_check_host(doctor_output *output, const mr_settings *settings);
/* SIZE_MAX if no limit binds this process. */
size_t doctor_memlock(void);
#define DOCTOR_LIFT_MEMLOCK                                                                        \
    "sudo prlimit --pid $$ --memlock=unlimited  # or docker run --ulimit memlock=-1"

/* Device files that a driver's library opens. */
typedef struct doctor_files {
    const char *patterns[5]; /* up to the first NULL */
    const char *if_absent;   /* the fix; NULL if they need not exist yet */
} doctor_files;

/* Warns of those that are absent, or closed to this user. It opens none. */
void doctor_check_files(doctor_output *output, const char *topic, const doctor_files *files);

typedef struct doctor_line {
    char text[128];
} doctor_line;

/* The first line that begins with `key`, without the key and the white space around the rest. Empty
 * if there is none. */
doctor_line doctor_read(const char *folder, const char *name, const char *key);

typedef void doctor_entry_fn(void *user, const char *path, const char *name);

/* Calls back for each entry of a system folder, in order, and returns their number. `callback` may
 * be NULL. */
size_t doctor_list(const char *folder, doctor_entry_fn *callback, void *user);

#endif
