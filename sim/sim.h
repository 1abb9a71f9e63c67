/* A strict model of some devices, for tests and for replay without hardware.
 *
 * An application's kernels write and check tags on physical byte ranges, where 0 is the tag of
 * bytes never written. The backend's copies, fills and gathers move real bytes when they run, and
 * the tags with them; a fill leaves tag 0. Device bytes take RAM only once those write them. Order
 * is judged from what was queued and what the host has seen finish, never from how the work
 * happened to run, so a missing fence is caught under every seed.
 *
 * Every call is thread-safe, and models share nothing. One thread making the same calls with the
 * same options gets the same device addresses, handles and answers.
 *
 * A stream is a native handle: one made here or by the backend, MR_NATIVE_LEGACY (or NULL), or
 * MR_NATIVE_PER_THREAD. A call that a driver would refuse returns MOOR_ERR_DRIVER and counts a
 * violation. Work that is queued but wrong returns MOOR_OK and counts one, as late as when it runs:
 * call mr_sim_sync_all before the verdict. The exception is host_register, where a caller cannot
 * know all that a driver refuses: an overlap, a cap or unfit memory is a failure and no violation.
 */
#ifndef MR_SIM_SIM_H
#define MR_SIM_SIM_H

#include "backend/backend.h"

#define MR_SIM_GRANULARITY ((size_t)2 << 20)

/* Device addresses lie in this range, which no process maps. */
#define MR_SIM_ADDRESS_LOW ((uintptr_t)1 << 52)
#define MR_SIM_ADDRESS_HIGH ((uintptr_t)1 << 53)

typedef struct mr_sim mr_sim;
typedef struct mr_sim_graph mr_sim_graph;

/* Zero is each field's default. */
typedef struct mr_sim_options {
    int devices;     /* default 2 */
    size_t capacity; /* of each device; default 80 GiB */
    bool no_mapping; /* devices report a granularity of 0 */
    uint64_t seed;
    /* Queued work finishes only when the host waits for it. A stream with nothing queued is still
     * idle, and an event recorded behind no unfinished work is done. */
    bool busy;
    /* Destroying a stream waits for its work, whoever does it. */
    bool destroy_waits;
    /* MR_NATIVE_PER_THREAD is the legacy stream, and no stream synchronises with that. */
    bool one_default_stream;
    /* Bit d set: device d reaches no other device's memory, and no other reaches its. */
    uint64_t isolated;
    int nodes[MR_MAX_DEVICES]; /* the NUMA node of each device, or -1 */

    size_t pin_unit;  /* default 1 */
    bool pins_lazily; /* pinned pools need not fit the machine, and are not faulted in */
    /* Most bytes in one host_register, which else gives MOOR_ERR_DRIVER, and in all of them, which
     * else gives MOOR_ERR_OUT_OF_MEMORY. Default: no cap. */
    size_t register_call_cap;
    size_t register_total_cap;
    /* Each device finds each registration or pinned allocation at addresses of its own. */
    bool distinct_aliases;
    bool no_gather; /* gather_load gives MOOR_ERR_UNSUPPORTED */
    bool no_dmabuf; /* so does dmabuf_export, */
    bool no_ipc;    /* and ipc_export */
    uint32_t kinds; /* MR_KIND_BIT of each that it has; default all */
} mr_sim_options;

/* `options` may be NULL. */
moor_status mr_sim_open(const mr_sim_options *options, mr_sim **sim);
/* Drops whatever is left, and tells the watchers of every remaining graph. */
void mr_sim_close(mr_sim *sim);
/* The model as a driver. Its `close` is mr_sim_close: call one of the two. */
mr_backend *mr_sim_backend(mr_sim *sim);
/* NULL unless `backend` is a model. */
mr_sim *mr_sim_of(mr_backend *backend);

/* ---- What an application does. None of this is counted, hooked or made to fail. ---- */

/* Chooses the calling thread's current device. */
void mr_sim_set_device(mr_sim *sim, int device);

/* Like the backend's streams, these do not synchronise with the legacy stream. */
moor_status mr_sim_stream_create(mr_sim *sim, int device, void **stream);
/* These do, and so do per-thread streams. */
moor_status mr_sim_stream_create_blocking(mr_sim *sim, int device, void **stream);
/* Returns with work pending. The next stream made gets the same handle and a new id. */
moor_status mr_sim_stream_destroy(mr_sim *sim, int device, void *stream);

/* Queue a kernel that tags the bytes, or one that expects them all to bear `tag`. Any address
 * outside the devices' range is host memory, its own physical identity, and is never touched. */
moor_status mr_sim_write(mr_sim *sim, int device, void *stream, uintptr_t address, size_t size,
                         uint64_t tag);
moor_status mr_sim_check(mr_sim *sim, int device, void *stream, uintptr_t address, size_t size,
                         uint64_t tag);

/* The same by the host, at once and waiting for nothing. Device memory is allowed. */
void mr_sim_host_write(mr_sim *sim, uintptr_t address, size_t size, uint64_t tag);
void mr_sim_host_check(mr_sim *sim, uintptr_t address, size_t size, uint64_t tag);

/* Another library pins memory, within the driver's rules but outside the caps and the counts.
 * `alias` may be NULL. Undoing this through the backend is a violation. */
moor_status mr_sim_foreign_register(mr_sim *sim, int device, uintptr_t address, size_t size,
                                    uintptr_t *alias);
moor_status mr_sim_foreign_unregister(mr_sim *sim, uintptr_t address, size_t size);

/* The registrations, anybody's, and pinned allocations that overlap a range. */
typedef struct mr_sim_pins {
    size_t count;
    size_t bytes; /* of the range that they cover */
} mr_sim_pins;

mr_sim_pins mr_sim_pins_in(mr_sim *sim, uintptr_t address, size_t size);

/* What a descriptor from dmabuf_export stands for, as a NIC would find out. False if it is
 * none of this model's. */
bool mr_sim_dmabuf_range(mr_sim *sim, int fd, uintptr_t *address, size_t *size);

/* Whether kernels on `device` may use the byte at `address`, if there is one. */
bool mr_sim_may_use(mr_sim *sim, int device, uintptr_t address);

/* Queues a kernel that spins until the stream is resumed. A host wait with a timeout gives up on
 * stalled work at once; one without is a MR_SIM_DEADLOCK and returns MOOR_ERR_DRIVER. */
moor_status mr_sim_stall(mr_sim *sim, int device, void *stream);
moor_status mr_sim_resume(mr_sim *sim, int device, void *stream);
/* Also reaches destroyed streams and those of other threads. */
void mr_sim_resume_all(mr_sim *sim);

/* Makes `stream` wait for what is queued so far on `other`. If that one is capturing, `stream`
 * joins its capture. */
moor_status mr_sim_wait(mr_sim *sim, int device, void *stream, int other_device, void *other);

/* Queues one half of a collective. Two halves with the same key finish together, once both are at
 * the front of their streams; a lone half is like a stall. It orders no memory accesses. */
moor_status mr_sim_rendezvous(mr_sim *sim, int device, void *stream, uint64_t key);

moor_status mr_sim_sync(mr_sim *sim, int device, void *stream);
moor_status mr_sim_sync_all(mr_sim *sim);

/* Capture in global mode. Captured writes and checks keep their raw addresses and run at each
 * launch. The end fails, and makes no graph, if the capture was ruined or the origin has not waited
 * for all the work of the streams that joined. */
moor_status mr_sim_capture_begin(mr_sim *sim, int device, void *stream);
moor_status mr_sim_capture_end(mr_sim *sim, int device, void *stream, mr_sim_graph **graph);
moor_status mr_sim_graph_launch(mr_sim *sim, mr_sim_graph *graph, int device, void *stream);
/* Watchers are told in the first application call, this one included, that finds the last launch
 * finished; never inside a backend operation, and with no lock held. */
void mr_sim_graph_destroy(mr_sim *sim, mr_sim_graph *graph);

/* ---- The verdict ---- */

typedef enum mr_sim_violation {
    MR_SIM_RACE,        /* unordered accesses to the same physical bytes, one of them a write */
    MR_SIM_WRONG_TAG,   /* a check found another tag */
    MR_SIM_UNMAPPED,    /* no memory or no access; or unmap or free before work was seen to end */
    MR_SIM_DEADLOCK,    /* a cycle of waits, or an endless host wait */
    MR_SIM_CAPTURE,     /* a call ruined a capture */
    MR_SIM_DEAD_HANDLE, /* a stream, event or page that is destroyed or never was */
    MR_SIM_RULE,        /* any other breach of the driver's rules */
    MR_SIM_EXHAUSTED,   /* the model itself ran out of host memory, so its verdict is void */
    MR_SIM_VIOLATION_KINDS
} mr_sim_violation;

typedef struct mr_sim_verdict {
    uint64_t total;
    uint64_t of[MR_SIM_VIOLATION_KINDS];
    char first[256]; /* empty if there was none */
} mr_sim_verdict;

mr_sim_verdict mr_sim_violations(mr_sim *sim);
void mr_sim_clear_violations(mr_sim *sim);

/* What was taken through the backend and is still held. */
typedef struct mr_sim_held {
    size_t total;
    size_t pages; /* not released */
    size_t mappings;
    size_t reservations;
    size_t allocations;
    size_t registrations;
    size_t events;
    size_t streams;
    char text[200]; /* the same in words */
} mr_sim_held;

mr_sim_held mr_sim_leaks(mr_sim *sim);

/* ---- Counters ---- */

/* The operations of mr_backend_ops. Faults pass by device_started and device_node, which cannot
 * fail. */
/* clang-format off */
#define MR_SIM_OPERATIONS(X) \
    X(DRIVER_VERSION, driver_version) X(CURRENT_DEVICE, current_device) \
    X(DEVICE_OPEN, device_open) X(DEVICE_STARTED, device_started) X(DEVICE_SYNC, device_sync) \
    X(DEVICE_SYNC_BESIDE_CAPTURES, device_sync_beside_captures) X(CAN_REACH, can_reach) \
    X(ENABLE_PEER, enable_peer) X(DISABLE_PEER, disable_peer) X(ALLOC, alloc) X(FREE, free) \
    X(RESERVE, reserve) X(UNRESERVE, unreserve) X(PAGE_CREATE, page_create) \
    X(PAGE_RELEASE, page_release) X(MAP, map) X(UNMAP, unmap) X(SET_ACCESS, set_access) \
    X(CLEAR_ACCESS, clear_access) X(PAGE_EXPORT, page_export) X(PAGE_IMPORT, page_import) \
    X(IPC_EXPORT, ipc_export) X(IPC_OPEN, ipc_open) X(IPC_CLOSE, ipc_close) \
    X(DMABUF_EXPORT, dmabuf_export) X(DEVICE_NODE, device_node) X(POINTER_PROPS, pointer_props) \
    X(HOST_REGISTER, host_register) X(HOST_UNREGISTER, host_unregister) X(HOST_ALIAS, host_alias) \
    X(COPY, copy) X(FILL, fill) X(COPY_MANY, copy_many) X(GATHER_LOAD, gather_load) \
    X(GATHER, gather) X(STREAM_SYNC, stream_sync) X(STREAM_CREATE, stream_create) \
    X(STREAM_DESTROY, stream_destroy) X(STREAM_IDENTIFY, stream_identify) \
    X(STREAM_CAPTURING, stream_capturing) X(WATCH_GRAPH, watch_graph) X(STREAM_WAIT, stream_wait) \
    X(EVENT_RECORD, event_record) X(EVENT_RECORD_DEVICE, event_record_device) \
    X(EVENT_CREATE, event_create) X(EVENT_DESTROY, event_destroy) X(EVENT_DONE, event_done) \
    X(FREE_MEMORY, free_memory) X(RAM_PAGE_CREATE, ram_page_create) \
    X(GATHER_BLOCKS, gather_blocks) X(RESERVE_AT, reserve_at)
/* clang-format on */

#define MR_SIM_CONSTANT(constant, name) MR_SIM_OP_##constant,
typedef enum mr_sim_op {
    MR_SIM_OPERATIONS(MR_SIM_CONSTANT) MR_SIM_OPS
} mr_sim_op;

/* Such as "page_create". */
const char *mr_sim_op_name(mr_sim_op op);

typedef struct mr_sim_counters {
    uint64_t calls; /* backend operations, failed ones too */
    uint64_t calls_of[MR_SIM_OPS];
    uint64_t host_waits; /* the syncs of a device or stream, and event_done with a timeout */
    /* Calls in which a driver may wait of its own accord, which tells the host nothing. */
    uint64_t driver_waits;
    uint64_t stream_waits;
    uint64_t faults; /* calls made to fail */
    /* Device bytes. A released page counts until its last mapping goes. */
    size_t physical[MR_MAX_DEVICES];
    size_t peak_physical[MR_MAX_DEVICES];
    size_t ram_pages;  /* bytes from ram_page_create */
    size_t pinned;     /* bytes from alloc */
    size_t managed;    /* likewise; they take none of a device's capacity */
    size_t registered; /* bytes from host_register */
    size_t registrations;
    size_t mappings;
    size_t events;
    unsigned last_gather_width;
    uint64_t opened; /* bit d: device_open has succeeded on device d */
} mr_sim_counters;

mr_sim_counters mr_sim_count(mr_sim *sim);
void mr_sim_reset_peaks(mr_sim *sim);

/* ---- Faults. A call made to fail has no effect and is no violation. ---- */

/* Sets of operations. */
#define MR_SIM_ONLY(op) ((uint64_t)1 << (op))
#define MR_SIM_ANY (MR_SIM_ONLY(MR_SIM_OPS) - 1)

/* Fails, once, the `nth` call from now (1 is the next) among `ops`. `status` is
 * MOOR_ERR_OUT_OF_MEMORY or MOOR_ERR_DRIVER. Replaces an earlier request; an `nth` of 0 cancels. */
void mr_sim_fail_nth(mr_sim *sim, uint64_t ops, uint64_t nth, moor_status status);
/* Fails every call among `ops`, until it is called again; an empty set lifts it. */
void mr_sim_fail_all(mr_sim *sim, uint64_t ops, moor_status status);

/* Runs on the calling thread before each backend operation, with no lock of the model held. */
typedef void mr_sim_hook(void *user, mr_sim_op op, int device);
/* NULL removes it. A call already under way may still use the old. */
void mr_sim_set_hook(mr_sim *sim, mr_sim_hook *hook, void *user);

#endif
