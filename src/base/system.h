/* What Linux says in /proc and /sys. A file that is missing or unreadable tells nothing. */
#ifndef MR_BASE_SYSTEM_H
#define MR_BASE_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum {
    MR_PATH_SIZE = 1024
};

/* What goes before every path: nothing, outside tests. */
const char *mr_system_prefix(void);

/* For tests: that prefix. */
extern const char *mr_system_root;

/* Opens `folder`/`name` for reading, or returns NULL. */
FILE *mr_system_open(const char *folder, const char *name);

/* The number after `key` in the first line that has it at the start of a word; with an empty key,
 * the file's first number. A unit of "kB" is applied. False if it is a word, such as "max". */
bool mr_system_number(const char *folder, const char *name, const char *key, size_t *number);

size_t mr_system_page(void);

/* One level of the process's cgroup. */
typedef struct mr_cgroup {
    bool unified; /* version 2 */
    size_t mount_length;
    char folder[MR_PATH_SIZE];
} mr_cgroup;

/* The process's own cgroup for a controller, such as "memory". */
bool mr_cgroup_find(const char *controller, mr_cgroup *cgroup);

/* Steps up to the parent, as far as that is visible. */
bool mr_cgroup_parent(mr_cgroup *cgroup);

#endif
