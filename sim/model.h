/* The inside of the model. Unless it says otherwise, everything here needs the model's lock.
 *
 * Each stream is a queue, whose items of work are numbered from 1 as they are queued. Three numbers
 * tell how far a queue has come, and seen <= ran <= queued:
 * - `queued`, with the queue's vector clock, decides what is ordered after what;
 * - `ran` is how far tags have been written and checked, and advances at random;
 * - `seen` is how far the host knows that work has finished.
 * Whatever the host queues is ordered after all it has seen, so clocks need not repeat that.
 */
#ifndef MR_SIM_MODEL_H
#define MR_SIM_MODEL_H

#include "backend/span.h"
#include "base/status.h"
#include "base/util.h"
#include "sim/sim.h"

#include <inttypes.h>
#include <pthread.h>

typedef struct mr_sim_queue mr_sim_queue;

/* A queue's work up to and including one item. */
typedef struct mr_sim_point {
    mr_sim_queue *queue;
    uint64_t tick;
} mr_sim_point;

/* At most one sync point a queue, by queue index. Those the host has seen may go at any time. */
typedef struct mr_sim_clock {
    mr_sim_point *points;
    uint32_t count;
    uint32_t room;
} mr_sim_clock;

/* The work of one stream.
 * Lives as long as the model, so sync points never dangle. Once its stream is gone and its work is
 * seen it serves another stream, and its numbers go on rising. */
struct mr_sim_queue {
    uint32_t index;
    int device;
    uint64_t id;
    uint64_t thread; /* serial of the thread whose default stream this is, or 0 */
    bool blocking;   /* synchronises with the legacy stream */
    bool ours;       /* made by the backend */
    bool retiring;   /* its stream is gone, but not all its work is seen */
    bool running;    /* on the scheduler's call stack */
    uint64_t queued;
    uint64_t ran;
    uint64_t seen;
    uint64_t resumed;   /* stalls up to here are over */
    mr_sim_clock clock; /* all that the last item is ordered after, and that item */
    struct mr_sim_work *head;
    struct mr_sim_work *tail;
    mr_sim_graph *capture;
    uint32_t branch; /* within the capture */
    mr_sim_queue *next_spare;
};

/* Which memory an access may touch. */
typedef enum mr_sim_reach {
    MR_SIM_ANY_HOST_MEMORY, /* that, and the device memory that the queue's device may use */
    MR_SIM_ALIASES_ONLY,    /* likewise, but of host memory only what is pinned, by its alias */
    MR_SIM_AS_OWNER         /* any device's memory that its owner may use */
} mr_sim_reach;

typedef struct mr_sim_access {
    uintptr_t address;
    size_t size;
    uint64_t tag;
    bool write;
    mr_sim_reach reach;
} mr_sim_access;

/* One item of work that moves bytes. Its transfers have no order among themselves. */
typedef struct mr_sim_move {
    enum {
        MR_SIM_COPY,
        MR_SIM_FROM_PAGEABLE,
        MR_SIM_TO_PAGEABLE,
        MR_SIM_FILL,
        MR_SIM_GATHER
    } kind;
    mr_sim_reach reach;
    uint8_t byte;               /* of a fill */
    uintptr_t table;            /* of a gather */
    mr_block_launch *blocks;    /* of a gather whose table follows from indexes, or NULL */
    size_t count;               /* 0 once it has faulted */
    moor_transfer *transfers;   /* of a gather: NULL until its table is read */
    struct mr_sim_page *staged; /* the pageable source, as it was when queued */
} mr_sim_move;

/* What is known of some physical bytes, by offset (steps.h). All zero is nothing. */
typedef struct mr_sim_shadow {
    struct mr_sim_twig *twigs;
    uint32_t count;
    uint32_t room;
} mr_sim_shadow;

typedef struct mr_sim_list {
    void **items;
    size_t count;
    size_t room;
} mr_sim_list;

/* Objects by handle. The slot freed last is used first. */
typedef struct mr_sim_table {
    struct mr_sim_slot *slots;
    uint32_t count;
    uint32_t room;
    uint32_t spare; /* a free slot's index plus 1, or 0 */
    size_t live;
    bool recycles; /* a slot's handle comes back, instead of staying dead for ever */
} mr_sim_table;

typedef struct mr_sim_device {
    mr_sim_queue *legacy; /* made on first use */
    uint64_t peers;       /* other devices that may use its allocations */
    bool started;
    bool has_gather;
} mr_sim_device;

#define MR_SIM_SIZE_CLASSES 64

struct mr_sim {
    mr_backend backend;
    mr_sim_options options;   /* defaults filled in; constant */
    pthread_key_t thread_key; /* each thread's serial */
    pthread_key_t device_key; /* each thread's current device */

    /* Guards every field below and all they point to. Never held across a hook or a watcher. */
    pthread_mutex_t lock;
    uint64_t random;
    uint64_t serial; /* last id given to a stream, a capture or a thread */
    mr_sim_device devices[MR_MAX_DEVICES];

    mr_sim_list queues;
    mr_sim_queue *spare_queues;
    size_t backlog;                /* items not yet run */
    bool unhurried;                /* work is running although nobody waits for it */
    struct mr_sim_meeting *lonely; /* rendezvous with one half queued */
    mr_sim_table streams;
    mr_sim_table events;
    size_t our_streams;

    mr_sim_graph *captures; /* under way */
    mr_sim_graph *graphs;   /* complete */
    mr_sim_graph *dying;    /* destroyed, with watchers not yet told */

    mr_sim_table pages;
    mr_span *reservations;
    mr_span *regions; /* mappings, allocations and registrations, by address */
    mr_span *aliases;
    size_t reservation_count;
    size_t allocation_count;
    uintptr_t fresh_address;
    mr_sim_list spare_addresses[MR_SIM_SIZE_CLASSES];
    mr_sim_shadow host; /* offsets are addresses */

    mr_sim_verdict verdict;
    mr_sim_counters counters;
    struct mr_sim_fault {
        uint64_t ops;
        uint64_t countdown;
        moor_status status;
    } fail_nth, fail_all;
    mr_sim_hook *hook;
    void *hook_user;
};

/* ---- sim.c ---- */

/* These two take and drop the lock. */
void mr_sim_lock(mr_sim *sim);
void mr_sim_unlock(mr_sim *sim);

void mr_sim_flag(mr_sim *sim, mr_sim_violation kind, const char *format, ...)
    __attribute__((cold, format(printf, 3, 4)));

/* Counts a violation and evaluates to the status of a call that the driver refuses. */
#define mr_sim_refuse(sim, kind, ...)                                                              \
    (mr_set_message("sim: " __VA_ARGS__), mr_sim_flag(sim, kind, __VA_ARGS__), MOOR_ERR_DRIVER)

#define mr_sim_no_memory() mr_fail(MOOR_ERR_OUT_OF_MEMORY, "sim: the model is out of host memory")

moor_status mr_sim_valid_device(mr_sim *sim, int device, const char *call);
moor_status mr_sim_opened_device(mr_sim *sim, int device, const char *call);
bool mr_sim_reaches(const mr_sim *sim, int from, int owner);

/* ---- store.c. Running out of memory gives NULL, false or 0, and voids the verdict. ---- */

/* Zeroed. */
void *mr_sim_new(mr_sim *sim, size_t size);
/* Like realloc. */
void *mr_sim_resize(mr_sim *sim, void *old, size_t size);
bool mr_sim_list_push(mr_sim *sim, mr_sim_list *list, void *item);

uint64_t mr_sim_table_add(mr_sim *sim, mr_sim_table *table, void *object);
/* NULL for a handle that is not live. */
void *mr_sim_table_get(const mr_sim_table *table, uint64_t handle);
void mr_sim_table_remove(mr_sim_table *table, uint64_t handle);
/* `drop`, unless NULL, gets each live object. */
void mr_sim_table_destroy(mr_sim *sim, mr_sim_table *table, void (*drop)(mr_sim *, void *));

/* ---- clock.c ---- */

static inline bool mr_sim_point_seen(mr_sim_point point)
{
    return point.queue == NULL || point.tick <= point.queue->seen;
}

/* Whether work queued now, with this clock, comes after `point`. NULL is the host's own clock. */
bool mr_sim_clock_covers(const mr_sim_clock *clock, mr_sim_point point);
/* A sync point of `other` that `clock` does not cover, or NULL. */
const mr_sim_point *mr_sim_clock_lacks(const mr_sim_clock *clock, const mr_sim_clock *other);
void mr_sim_clock_add(mr_sim *sim, mr_sim_clock *clock, mr_sim_point point);
void mr_sim_clock_join(mr_sim *sim, mr_sim_clock *clock, const mr_sim_clock *other);
void mr_sim_clock_free(mr_sim_clock *clock);

/* ---- work.c ---- */

mr_sim_queue *mr_sim_queue_new(mr_sim *sim, int device);
void mr_sim_queue_retire(mr_sim *sim, mr_sim_queue *queue);

void mr_sim_enqueue_access(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access);
/* Takes a copy. */
void mr_sim_enqueue_move(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move);
void mr_sim_cancel_last_move(mr_sim_queue *queue);
void mr_sim_enqueue_wait(mr_sim *sim, mr_sim_queue *queue, const mr_sim_clock *clock);
void mr_sim_enqueue_stall(mr_sim *sim, mr_sim_queue *queue);
void mr_sim_enqueue_meeting(mr_sim *sim, mr_sim_queue *queue, uint64_t key);

/* Lets a random amount of work run. */
void mr_sim_pass_time(mr_sim *sim);
/* The host asks whether the clock's work has finished, or waits for it. If so, it is now seen. A
 * wait gives false when the work is stalled. */
bool mr_sim_poll(mr_sim *sim, const mr_sim_clock *clock);
bool mr_sim_await(mr_sim *sim, const mr_sim_clock *clock);
/* Like a wait, but the host learns nothing from it. */
bool mr_sim_hurry(mr_sim *sim, const mr_sim_clock *clock);
void mr_sim_work_destroy(mr_sim *sim);

/* ---- stream.c ---- */

#define MR_SIM_ALL_DEVICES (-1)

moor_status mr_sim_stream_open(mr_sim *sim, int device, bool blocking, bool ours, void **stream);
moor_status mr_sim_stream_close(mr_sim *sim, int device, void *stream);
moor_status mr_sim_stream_find(mr_sim *sim, int device, void *stream, const char *call,
                               mr_sim_queue **queue);
/* Adds the waits that the legacy stream implies. Comes before anything is queued or recorded. */
void mr_sim_stream_prepare(mr_sim *sim, mr_sim_queue *queue);
/* A host wait with no end but the work's. */
moor_status mr_sim_block_on(mr_sim *sim, const mr_sim_clock *clock, const char *call);
moor_status mr_sim_drain(mr_sim *sim, int device, const char *call);
/* The same without ruining its captures. */
moor_status mr_sim_await_device(mr_sim *sim, int device, const char *call);
bool mr_sim_hurry_device(mr_sim *sim, int device);

/* The backend's operations of the same names. */
moor_status mr_sim_stream_identify(mr_sim *sim, int device, void *stream, uint64_t *id,
                                   uint64_t *capture);
moor_status mr_sim_stream_sync(mr_sim *sim, int device, void *stream);
moor_status mr_sim_stream_wait(mr_sim *sim, int device, void *stream, mr_event handle);
moor_status mr_sim_event_create(mr_sim *sim, int device, mr_event *handle);
moor_status mr_sim_event_destroy(mr_sim *sim, int device, mr_event handle);
moor_status mr_sim_event_record(mr_sim *sim, int device, mr_event handle, void *stream);
moor_status mr_sim_event_record_device(mr_sim *sim, int device, mr_event handle);
moor_status mr_sim_event_done(mr_sim *sim, int device, mr_event handle, bool waits, bool *done);
void mr_sim_streams_destroy(mr_sim *sim);

/* ---- capture.c ---- */

moor_status mr_sim_capture_open(mr_sim *sim, mr_sim_queue *queue);
moor_status mr_sim_capture_close(mr_sim *sim, mr_sim_queue *queue, mr_sim_graph **graph);
moor_status mr_sim_capture_access(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access);
moor_status mr_sim_capture_move(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move);
/* At least one of the two is capturing. */
moor_status mr_sim_capture_wait(mr_sim *sim, mr_sim_queue *queue, mr_sim_queue *other);
moor_status mr_sim_capture_watch(mr_sim *sim, mr_sim_queue *queue, void (*gone)(void *),
                                 void *user);
uint64_t mr_sim_capture_id(const mr_sim_graph *capture);
bool mr_sim_capture_ruined(const mr_sim_graph *capture);
/* The capture that touching the queue would join or ruin, or NULL. */
mr_sim_graph *mr_sim_capture_near(mr_sim *sim, const mr_sim_queue *queue);
/* These ruin that capture, or those on the device, and fail; with none they succeed. */
moor_status mr_sim_disturb_queue(mr_sim *sim, const mr_sim_queue *queue, const char *call);
moor_status mr_sim_disturb_device(mr_sim *sim, int device, const char *call);

void mr_sim_graph_run(mr_sim *sim, mr_sim_graph *graph, mr_sim_queue *queue);
void mr_sim_graph_drop(mr_sim *sim, mr_sim_graph *graph);
/* Unlink the destroyed graphs whose launches have finished, or every graph there is. */
mr_sim_graph *mr_sim_graphs_reap(mr_sim *sim);
mr_sim_graph *mr_sim_graphs_take_all(mr_sim *sim);
/* Without the lock: tells the watchers of such a list, and frees it. */
void mr_sim_graphs_finish(mr_sim_graph *list);

/* ---- memory.c ---- */

/* The backend's operations of the same names. */
moor_status mr_sim_alloc(mr_sim *sim, int device, moor_kind kind, size_t size, uintptr_t *address);
moor_status mr_sim_free(mr_sim *sim, int device, moor_kind kind, uintptr_t address, size_t size);
moor_status mr_sim_reserve(mr_sim *sim, size_t size, uintptr_t *address);
moor_status mr_sim_reserve_at(mr_sim *sim, uintptr_t address, size_t size);
moor_status mr_sim_unreserve(mr_sim *sim, uintptr_t address, size_t size);
moor_status mr_sim_page_create(mr_sim *sim, int device, size_t size, bool in_ram,
                               mr_page_handle *page);
moor_status mr_sim_page_release(mr_sim *sim, mr_page_handle page);
moor_status mr_sim_map(mr_sim *sim, uintptr_t address, size_t size, mr_page_handle page);
moor_status mr_sim_unmap(mr_sim *sim, uintptr_t address, size_t size);
void mr_sim_memory_destroy(mr_sim *sim);

/* ---- peer.c: the backend's operations of the same names ---- */

moor_status mr_sim_set_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices);
moor_status mr_sim_clear_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices);
moor_status mr_sim_disable_peer(mr_sim *sim, int from, int owner);

/* ---- share.c: the backend's operations of the same names ---- */

moor_status mr_sim_page_export(mr_sim *sim, mr_page_handle page, mr_page_file *file);
moor_status mr_sim_page_import(mr_sim *sim, mr_page_file file, mr_page_handle *page);
moor_status mr_sim_ipc_export(mr_sim *sim, uintptr_t address, mr_ipc_handle *handle);
moor_status mr_sim_ipc_open(mr_sim *sim, int device, const mr_ipc_handle *handle,
                            uintptr_t *address);
moor_status mr_sim_ipc_close(mr_sim *sim, uintptr_t address);
moor_status mr_sim_dmabuf_export(mr_sim *sim, int device, uintptr_t address, size_t size,
                                 mr_page_file *file);

/* ---- pin.c. `ours` is false for another library's registration. ---- */

moor_status mr_sim_register(mr_sim *sim, int device, uintptr_t address, size_t size, bool read_only,
                            bool ours);
moor_status mr_sim_unregister(mr_sim *sim, uintptr_t address, size_t size, bool ours);
moor_status mr_sim_host_alias(mr_sim *sim, int device, uintptr_t address, uintptr_t *alias);
moor_status mr_sim_pointer_props(mr_sim *sim, uintptr_t address, mr_pointer_props *props);

/* ---- copy.c: the backend's operations of the same names ---- */

moor_status mr_sim_copy(mr_sim *sim, int device, void *stream, mr_route route,
                        moor_transfer transfer);
moor_status mr_sim_fill(mr_sim *sim, int device, void *stream, uintptr_t address, uint8_t byte,
                        size_t size);
moor_status mr_sim_copy_many(mr_sim *sim, int device, void *stream, mr_route route,
                             const moor_transfer *transfers, size_t count);
moor_status mr_sim_gather_load(mr_sim *sim, int device);
moor_status mr_sim_gather_blocks(mr_sim *sim, int device, void *stream,
                                 const mr_block_launch *launch, unsigned width);
moor_status mr_sim_gather(mr_sim *sim, int device, void *stream, uintptr_t table, size_t count,
                          unsigned width);

/* ---- move.c ---- */

/* A copy, with its own transfers, of one that has not been queued; or NULL. */
mr_sim_move *mr_sim_move_new(mr_sim *sim, const mr_sim_move *model);
/* Needs no model, and so no lock, for one that has not been queued. */
void mr_sim_move_free(mr_sim *sim, mr_sim_move *move);
/* The two halves, as for an access. */
bool mr_sim_move_queued(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move);
void mr_sim_move_runs(mr_sim *sim, mr_sim_queue *queue, mr_sim_move *move);

/* ---- process.c. Needs no lock. ---- */

typedef struct mr_sim_mapped {
    bool readable; /* all of it; if not, the rest means nothing */
    bool writable; /* by a device, which rules out shared mappings of files on disk */
    bool partly_private;
} mr_sim_mapped;

mr_sim_mapped mr_sim_inspect(uintptr_t start, uintptr_t end);

/* ---- access.c ---- */

/* The two halves of an access: as the queue's newest item, and as it runs. A NULL queue is the
 * host. The first says whether all the memory is there. */
bool mr_sim_access_queued(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access);
void mr_sim_access_runs(mr_sim *sim, const mr_sim_queue *queue, const mr_sim_access *access);
/* The first half for an access that is known only as its item runs. Its order is not judged. */
bool mr_sim_access_found_late(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access);
/* Whether work that the host has not seen finish writes any of it. */
bool mr_sim_access_unsettled(mr_sim *sim, const mr_sim_access *access);

/* ---- shadow.c ---- */

/* Notes an access by the queue's newest item, or by the host. Gives an earlier conflicting access
 * that it is not ordered after, or a sync point with no queue. */
mr_sim_point mr_sim_shadow_order(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                                 mr_sim_queue *queue, bool write);
void mr_sim_shadow_write(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                         uint64_t tag);
/* The first tag in the range other than `tag`, or `tag`. */
uint64_t mr_sim_shadow_check(const mr_sim_shadow *shadow, uint64_t start, uint64_t end,
                             uint64_t tag);
/* Of tags. */
void mr_sim_shadow_copy(mr_sim *sim, mr_sim_shadow *to, uint64_t to_start,
                        const mr_sim_shadow *from, uint64_t start, uint64_t size);
void mr_sim_shadow_forget(mr_sim *sim, mr_sim_shadow *shadow, uint64_t start, uint64_t end);

/* ---- ops.c ---- */

extern const mr_backend_ops mr_sim_ops;

#endif
