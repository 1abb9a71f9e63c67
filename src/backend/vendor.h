/* What the backends of all vendors share. */
#ifndef MR_BACKEND_VENDOR_H
#define MR_BACKEND_VENDOR_H

#include "backend/backend.h"
#include "backend/span.h"

/* ---- Libraries. `names` ends with NULL, and is in order of preference. None is ever closed:
 * drivers start threads and register exit handlers. ---- */

/* The first that the process has loaded already, or NULL. */
void *mr_library_loaded(const char *const *names);

/* That one, or else the first that is installed. MOOR_ERR_NO_DRIVER if there is none, and
 * MOOR_ERR_DRIVER if it cannot be loaded. `what` is for the message: "the NVIDIA driver". */
moor_status mr_library_open(const char *what, const char *const *names, void **library);

typedef struct mr_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table of functions */
    bool required;
} mr_symbol;

/* Fills `table`, with NULL for what is absent. Gives the first required name that is, or NULL. */
const char *mr_library_bind(void *library, const mr_symbol *symbols, size_t count, void *table);

/* ---- Graphs. A driver runs a user object's destructor even when no graph ever took it, so a watch
 * begins blank and is filled in once one has. It may outlive the backend. ---- */

typedef struct mr_watch {
    void (*gone)(void *);
    void *user;
} mr_watch;

/* Makes a blank one, or refuses as watch_graph must for a stream in that state. */
moor_status mr_watch_begin(bool capturing, bool ruined, mr_watch **watch);

/* Frees it, and calls what it holds. */
void mr_watch_end(void *watch);

/* ---- Batches ---- */

/* Transfers as drivers take them, without the empty ones. */
typedef struct mr_columns {
    void **to; /* all three are freed by mr_meta_free of this */
    void **from;
    size_t *sizes;
    size_t count;
} mr_columns;

/* False if there is no memory. */
bool mr_columns_make(const moor_transfer *transfers, size_t count, mr_columns *columns);

/* ---- The rest ---- */

/* Frees a tree of records that begin with their spans, which is left at a backend's close of what
 * the driver refused to take back. */
void mr_records_free(mr_span **tree);

/* The NUMA node of a PCI address such as "0000:C1:00.0", in either case; -1 if unknown. */
int mr_node_of_bus(const char *bus);

/* A wait for the device that ruins no capture, for a vendor whose free waits for all running work
 * and may be called by a relaxed thread during one. */
moor_status mr_sync_by_freeing(mr_backend *backend, int device);

/* For drivers that have no wait with a time limit: `while (pending() && mr_nap(&timeout))`. */
typedef struct mr_timeout {
    unsigned ms;
    uint64_t began_ns; /* zero at first */
} mr_timeout;

/* Passes a little time, or gives false once the time is up. */
bool mr_nap(mr_timeout *timeout);

#endif
