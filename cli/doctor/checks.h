/* What the doctor looks at. It changes nothing, and makes no context on a device, since the job
 * that is running there may have no memory to spare. */
#ifndef CLI_DOCTOR_CHECKS_H
#define CLI_DOCTOR_CHECKS_H

#include "base/settings.h"
#include "doctor/chart.h"

/* All of the checks, with the chart's beginning and end. */
void doctor_examine(doctor_chart *chart);

/* hardware.c */
void doctor_check_accelerators(doctor_chart *chart, const mr_settings *settings);
void doctor_check_rdma(doctor_chart *chart);

/* host.c */
void doctor_check_host(doctor_chart *chart, const mr_settings *settings);

typedef struct doctor_line {
    char text[128];
} doctor_line;

/* The first line that begins with `key`, without the key and the white space around the rest. Empty
 * if there is none. */
doctor_line doctor_read(const char *folder, const char *name, const char *key);

typedef void doctor_visit(void *user, const char *path, const char *name);

/* Visits a system folder's entries in order, and returns their number. */
size_t doctor_list(const char *folder, doctor_visit *visit, void *user);

#endif
