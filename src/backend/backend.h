/* The whole porting contract: everything the layers below know about a vendor.
 *
 * Every operation
 * - is thread-safe, and leaves the calling thread's current device and capture mode as they were;
 * - reports failure through mr_fail, naming the vendor's call and code. Exhaustion is
 *   MOOR_ERR_OUT_OF_MEMORY, and anything else from the vendor is MOOR_ERR_DRIVER;
 * - is legal while any thread captures a graph, unless it says otherwise;
 * - takes a device on which device_open has succeeded, unless it says otherwise.
 *
 * A backend leaves out what it lacks. defaults.c has the operations that are optional, and what
 * stands in for each. So callers find every one filled in, except `event_record_device`.
 */
#ifndef MR_BACKEND_BACKEND_H
#define MR_BACKEND_BACKEND_H

#include "backend/block_launch.h"
#include "base/kind.h"
#include "base/util.h"

#include <moorage/copy.h>
#include <moorage/pool.h>

#include <stdbool.h>

/* Native handles of the two default streams. A backend translates them if its vendor differs. */
#define MR_NATIVE_LEGACY ((void *)1)
#define MR_NATIVE_PER_THREAD ((void *)2)

typedef struct mr_backend mr_backend;
typedef uint64_t mr_page_handle;
typedef struct mr_native_event *mr_event;

/* The ways in which device memory can leave the process. */
#define MR_SHARES_PAGES 0x1U         /* page_export */
#define MR_SHARES_IPC 0x2U           /* ipc_export */
#define MR_SHARES_DMABUF 0x4U        /* dmabuf_export of an allocation */
#define MR_SHARES_MAPPED_DMABUF 0x8U /* and of mappings */
#define MR_SHARES_ANY_DMABUF (MR_SHARES_DMABUF | MR_SHARES_MAPPED_DMABUF)

typedef struct mr_device_props {
    size_t capacity;    /* bytes of device memory */
    size_t granularity; /* of pages and mappings, a power of two; 0 if the device cannot map */
    /* Mapping is not safe for every program, so a pool is paged only on request. The first
     * `reserve` may then refuse, and a `set_access` for no device asks whether peers are allowed.
     */
    bool pages_on_request;
    bool map_waits;   /* `map` and `unmap` wait for the legacy stream */
    bool unmap_waits; /* `unmap` waits for every device that has access */
} mr_device_props;

/* What `alloc` is asked for. */
typedef struct mr_memory {
    moor_kind kind;          /* one of the backend's, and not MOOR_HOST */
    moor_driver_pages pages; /* the default unless the backend `chooses_pages` */
    bool rdma;               /* a NIC is to reach it */
} mr_memory;

/* A page as another process can get it: a descriptor, and where in that the page lies. A backend
 * that has one page in each may use `offset` for what its importer must know. */
typedef struct mr_page_file {
    int fd;
    uint64_t offset;
} mr_page_file;

typedef struct mr_ipc_handle {
    unsigned char bytes[64];
} mr_ipc_handle;

typedef enum mr_memory_type {
    MR_MEMORY_PAGEABLE, /* or unknown to the driver */
    MR_MEMORY_PINNED,
    MR_MEMORY_DEVICE,
    MR_MEMORY_MANAGED,
} mr_memory_type;

/* What the driver knows of an address. The rest is zero for pageable memory. */
typedef struct mr_pointer_props {
    mr_memory_type type;
    int device;     /* of device memory, or that managed memory was made on */
    uintptr_t base; /* of the registration, allocation or reservation */
    size_t size;
    bool read_only;
    bool ipc; /* the vendor's classic IPC takes its allocation */
} mr_pointer_props;

typedef enum mr_direction {
    MR_TO_DEVICE,
    MR_TO_HOST,
    MR_DEVICE_TO_DEVICE,
} mr_direction;

/* Copies between the host and the stream's device, or between any two devices. The host's side is
 * by its host address, and either pageable or within one registration. Managed memory counts as
 * device memory, of whichever device the route names. */
typedef struct mr_route {
    mr_direction direction;
    int to_device; /* these two for MR_DEVICE_TO_DEVICE only */
    int from_device;
} mr_route;

/* What an event does when it is recorded on the legacy stream. */
typedef enum mr_legacy_kind {
    MR_LEGACY_PLAIN,   /* what it does on any stream */
    MR_LEGACY_BARRIER, /* it orders all blocking streams' later work after their earlier work */
    MR_LEGACY_QUERIED, /* the same, but `event_done` can ask about the stream without one */
} mr_legacy_kind;

typedef struct mr_backend_ops {
    const char *name;
    /* Undoes the open and every device_open. */
    void (*close)(mr_backend *backend);

    /* The driver's version as its vendor writes it, NUL-terminated and cut to `room`, which is
     * not 0. Needs no open device. */
    moor_status (*driver_version)(mr_backend *backend, char *text, size_t room);
    /* The calling thread's current device, or 0 if it has chosen none. Creates no context. */
    moor_status (*current_device)(mr_backend *backend, int *device);

    /* Joins the device's primary context, creating it if need be. May be repeated. */
    moor_status (*device_open)(mr_backend *backend, int device, mr_device_props *props);
    /* The bytes of device memory that no process has taken. SIZE_MAX if that is unknown. */
    moor_status (*free_memory)(mr_backend *backend, int device, size_t *bytes);
    /* Whether anybody in the process may have queued work. Any device; creates no context. */
    bool (*device_started)(mr_backend *backend, int device);
    /* Waits for all of the device's work. It ruins no capture, though it may be MOOR_ERR_BUSY
     * during one; unless the backend has the next. */
    moor_status (*device_sync)(mr_backend *backend, int device);
    /* Only a backend whose `device_sync` does ruin captures needs this. It may hold up other
     * threads' launches until it returns. */
    moor_status (*device_sync_beside_captures)(mr_backend *backend, int device);
    /* Both devices may be unopened. */
    moor_status (*can_reach)(mr_backend *backend, int from, int owner, bool *can);
    /* Lets `from` use all that `alloc` gives on `owner`. May be repeated. */
    moor_status (*enable_peer)(mr_backend *backend, int from, int owner);
    /* Undoes that, unless somebody other than this backend had enabled it first. May be
     * repeated. Like `clear_access`, it does not wait for work that still needs the access. */
    moor_status (*disable_peer)(mr_backend *backend, int from, int owner);

    /* Unmappable memory, aligned to 256 bytes. `free` may wait for the device, but cannot be
     * trusted to. */
    moor_status (*alloc)(mr_backend *backend, int device, mr_memory memory, size_t size,
                         uintptr_t *address);
    moor_status (*free)(mr_backend *backend, int device, moor_kind kind, uintptr_t address,
                        size_t size);

    /* Mapping. Sizes and addresses are multiples of the granularity. A page is mapped whole, and
     * may be mapped at several addresses. `unmap` takes one whole mapping, and is not trusted to
     * wait. `set_access` takes a run of whole mappings. Pages are shareable and RDMA-capable where
     * the device allows. */
    moor_status (*reserve)(mr_backend *backend, int device, size_t size, uintptr_t *address);
    /* MOOR_ERR_ADDRESS_TAKEN unless just those addresses can be had. */
    moor_status (*reserve_at)(mr_backend *backend, int device, uintptr_t address, size_t size);
    moor_status (*unreserve)(mr_backend *backend, int device, uintptr_t address, size_t size);
    moor_status (*page_create)(mr_backend *backend, int device, size_t size, mr_page_handle *page);
    /* The same of RAM near the device. It takes none of the capacity, and cannot be shared. */
    moor_status (*ram_page_create)(mr_backend *backend, int device, size_t size,
                                   mr_page_handle *page);
    moor_status (*page_release)(mr_backend *backend, int device, mr_page_handle page);
    moor_status (*map)(mr_backend *backend, int device, uintptr_t address, size_t size,
                       mr_page_handle page);
    moor_status (*unmap)(mr_backend *backend, int device, uintptr_t address, size_t size);
    /* Lets each device whose bit is set in `devices` read and write. */
    moor_status (*set_access)(mr_backend *backend, int device, uintptr_t address, size_t size,
                              uint64_t devices);
    /* Takes that from them, as far as the driver can. The mappings' own device is never among them.
     */
    moor_status (*clear_access)(mr_backend *backend, int device, uintptr_t address, size_t size,
                                uint64_t devices);

    /* Sharing; MOOR_ERR_UNSUPPORTED where the device cannot. A descriptor is the caller's to close
     * on both sides. An imported page is mapped and released like any other. */
    moor_status (*page_export)(mr_backend *backend, int device, mr_page_handle page,
                               mr_page_file *file);
    moor_status (*page_import)(mr_backend *backend, int device, mr_page_file file, size_t size,
                               mr_page_handle *page);
    /* The same for a whole `alloc` of device memory, which must outlast every open. Opening it
     * again may give the same address, counted. The exporting process may be unable to open it. */
    moor_status (*ipc_export)(mr_backend *backend, int device, uintptr_t address,
                              mr_ipc_handle *handle);
    moor_status (*ipc_open)(mr_backend *backend, int device, const mr_ipc_handle *handle,
                            uintptr_t *address);
    moor_status (*ipc_close)(mr_backend *backend, int device, uintptr_t address);
    /* A dma-buf of device memory that is all mapped, or within one `alloc`. The range is in whole
     * host pages. The descriptor is the caller's to close. MOOR_ERR_UNSUPPORTED if there is none.
     */
    moor_status (*dmabuf_export)(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 mr_page_file *file);

    /* The NUMA node nearest to a device, or -1 if unknown. Any device; creates no context. */
    int (*device_node)(mr_backend *backend, int device);
    /* Needs no open device, and creates no context. */
    moor_status (*pointer_props)(mr_backend *backend, uintptr_t address, mr_pointer_props *props);

    /* Pins a range, in multiples of `pin_unit`, for all devices. It lasts while `device` is open in
     * some backend of this driver. MOOR_ERR_OVERLAP if any of it is pinned already, by anyone.
     * Never ask for `read_only` on a private mapping: CUDA may not return from that. */
    moor_status (*host_register)(mr_backend *backend, int device, uintptr_t address, size_t size,
                                 bool read_only);
    /* Takes one whole registration. May wait for the device, but cannot be trusted to. */
    moor_status (*host_unregister)(mr_backend *backend, int device, uintptr_t address, size_t size);
    /* Where kernels on `device` find a pinned byte. Linear within one registration. */
    moor_status (*host_alias)(mr_backend *backend, int device, uintptr_t address, uintptr_t *alias);

    /* These queue work on a stream of `device`, and may be captured. With pageable memory, `copy`
     * is done with that when it returns, and may wait for the stream; that cannot be captured.
     * `fill` takes device or managed memory. MOOR_ERR_BUSY, and no harm, on the legacy stream while
     * a blocking one is capturing. Both devices of a route are open. */
    moor_status (*copy)(mr_backend *backend, int device, void *stream, mr_route route,
                        moor_transfer transfer);
    moor_status (*fill)(mr_backend *backend, int device, void *stream, uintptr_t address,
                        uint8_t byte, size_t size);
    /* Many copies of pinned or device memory, in no order among themselves, with as few driver
     * calls as this driver and stream allow. */
    moor_status (*copy_many)(mr_backend *backend, int device, void *stream, mr_route route,
                             const moor_transfer *transfers, size_t count);
    /* Readies the gather kernel. May be repeated, and the first time may wait for the device.
     * MOOR_ERR_UNSUPPORTED if the backend has none, or the driver cannot compile it. */
    moor_status (*gather_load)(mr_backend *backend, int device);
    /* Queues a kernel of at most `width` thread blocks (0: its own choice) that does `count`
     * transfers. It reads them when it runs, from the moor_transfer array at `table`. That address
     * and those in it are the device's: its own memory, or aliases. */
    moor_status (*gather)(mr_backend *backend, int device, void *stream, uintptr_t table,
                          size_t count, unsigned width);
    /* Likewise for the rows that a launch's indexes choose when it runs. It can be captured. */
    moor_status (*gather_blocks)(mr_backend *backend, int device, void *stream,
                                 const mr_block_launch *launch, unsigned width);
    /* Waits for the stream's work. MOOR_ERR_BUSY, and no harm, as for `stream_wait`. */
    moor_status (*stream_sync)(mr_backend *backend, int device, void *stream);

    /* Streams made here do not synchronise with the legacy stream. Destroying one may wait for its
     * work. */
    moor_status (*stream_create)(mr_backend *backend, int device, void **stream);
    moor_status (*stream_destroy)(mr_backend *backend, int device, void *stream);
    /* Sets `capture` to the id of the capture that the stream is part of, unique in the process,
     * or to 0. Only when that is 0, sets `id`: unique on the device, and not reused before the
     * stream is destroyed and its work has finished. If ids are ever reused, then a handle that
     * is no default one always has the same. */
    moor_status (*stream_identify)(mr_backend *backend, int device, void *stream, uint64_t *id,
                                   uint64_t *capture);
    /* The first of those answers alone, for the allocation's fast path; in doubt, true. The stream
     * is no default one. Left out if `stream_identify` is as quick. */
    bool (*stream_capturing)(mr_backend *backend, int device, void *stream);
    /* Calls `gone(user)` once, from any thread, after the graph that `stream` is capturing and
     * every executable made from it are destroyed and their launches have finished. */
    moor_status (*watch_graph)(mr_backend *backend, int device, void *stream, void (*gone)(void *),
                               void *user);

    /* The next two return MOOR_ERR_BUSY, and do no harm, where touching the stream would join
     * or ruin a capture: it is capturing, or it is the legacy stream and a blocking one is. */
    moor_status (*stream_wait)(mr_backend *backend, int device, void *stream, mr_event event);
    moor_status (*event_record)(mr_backend *backend, int device, mr_event event, void *stream);

    /* Records all work queued so far on the device, destroyed streams' too. Ruins a capture.
     * NULL, or MOOR_ERR_UNSUPPORTED, where the driver has no such event. */
    moor_status (*event_record_device)(mr_backend *backend, int device, mr_event event);
    moor_status (*event_create)(mr_backend *backend, int device, mr_event *event);
    /* The handle is spent even if this fails. */
    moor_status (*event_destroy)(mr_backend *backend, int device, mr_event event);
    /* Whether the event's last record has finished. With a nonzero `timeout_ms` the host waits
     * for that, at most so long. Under MR_LEGACY_QUERIED a NULL event asks whether the legacy
     * stream is idle, and queues nothing; it is not idle while a blocking stream captures. */
    moor_status (*event_done)(mr_backend *backend, int device, mr_event event, unsigned timeout_ms,
                              bool *done);
} mr_backend_ops;

/* For declaring a function as the table has it. */
#define MR_OPERATION_TYPE(name) __typeof__(*((mr_backend_ops *)0)->name)

/* Each backend's own state begins with this. */
struct mr_backend {
    const mr_backend_ops *ops;
    int device_count; /* 1 to MR_MAX_DEVICES */
    /* The same in all backends that see each other's registrations. Only compared. */
    const void *driver;
    size_t pin_unit;    /* a power of two; 1 where registrations may share a page */
    uint32_t kinds;     /* MR_KIND_BIT of each that it has */
    size_t tail;        /* the least padding of a block on the device: 0, or a power of two */
    bool chooses_pages; /* whether `alloc` heeds moor_driver_pages */
    mr_legacy_kind legacy;
    /* Memory that the driver has pinned may have no alias, and can then be registered. */
    bool pins_without_alias;
    bool maps_ram;       /* it has `ram_page_create`, which its driver may still refuse */
    bool gathers_blocks; /* it has `gather_blocks`, once gather_load has succeeded */
    bool quick_lists;    /* but on the legacy stream, `copy_many` takes under 1 us a transfer */
    bool never_captures; /* it has no graphs */
    bool scarce_events;  /* they run out in ordinary use, so the host must wait in their place */
    bool frees_at_once;  /* `free` never waits for the device */
    bool pins_lazily;    /* registered memory and pages in RAM take RAM only where written */
    /* `page_export` takes a millisecond while no process has such a descriptor open, since the
     * driver then sets up its state for exports anew. */
    bool first_export_is_slow;
    /* MR_SHARES_* of each device, open or not. The first page_create may clear a bit, so this uses
     * MR_LOAD and MR_STORE. */
    uint8_t shares[MR_MAX_DEVICES];
    mr_backend_ops completed_ops; /* where `ops` points after mr_backend_add_defaults */
};

/* Fills in the operations that a backend has left out. mr_backend_open calls it. */
void mr_backend_add_defaults(mr_backend *backend);

/* Opens the backend of that name. NULL takes the installed vendor driver, and "host" only when
 * there is none: a driver that is installed but fails is an error. Creates no device context. */
moor_status mr_backend_open(const char *name, mr_backend **backend);

#endif
