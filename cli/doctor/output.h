/* Where the doctor's findings go: printed at once, for people or as JSON. */
#ifndef CLI_DOCTOR_OUTPUT_H
#define CLI_DOCTOR_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef enum doctor_status {
    DOCTOR_OK,
    DOCTOR_NOTE,
    DOCTOR_WARNING, /* Moorage works, but more slowly or not in every way */
    DOCTOR_PROBLEM, /* it will fail as things stand */
    DOCTOR_STATUSES
} doctor_status;

typedef struct doctor_number {
    const char *name; /* scripts rely on these */
    uint64_t value;
} doctor_number;

/* Any field but the topic may be left out. */
typedef struct doctor_finding {
    const char *topic;
    doctor_status status;
    const char *meaning;
    const char *fix;
    doctor_number numbers[4]; /* up to the first without a name */
} doctor_finding;

typedef struct doctor_output {
    FILE *out;
    bool json;
    size_t counts[DOCTOR_STATUSES];
} doctor_output;

void doctor_begin(doctor_output *output);

/* `format` says what was found. */
void doctor_report(doctor_output *output, const doctor_finding *finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void doctor_end(doctor_output *output);

#endif
