/* What a context is configured with: its options, then the environment, then the defaults. */
#ifndef MR_BASE_SETTINGS_H
#define MR_BASE_SETTINGS_H

#include <moorage/host.h>

#include <stdbool.h>

typedef struct mr_settings {
    const char *backend; /* NULL: the installed driver. Valid during moor_open only. */
    size_t limit;        /* of each default device pool; 0: none */
    size_t spill;        /* likewise; 0: they do not spill */
    size_t slack;        /* 0: in proportion to the pool */
    moor_policy policy;  /* of the default device pools */
    size_t pinned_cache; /* cap of each default pinned pool; 0: none */
    moor_huge_pages huge_pages;
    bool check;
    bool hidden; /* from `moorage top` */
} mr_settings;

moor_status mr_settings_read(const moor_options *options, mr_settings *settings);

/* The names of all environment variables that any part of Moorage reads; NULL after the last. */
const char *mr_setting_name(size_t index);

#endif
