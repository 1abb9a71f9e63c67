/* What a stand-in for a vendor's library needs beyond the backend table, to apply that vendor's own
 * rules. None of it is counted, hooked or made to fail. */
#ifndef MR_SIM_STAND_IN_H
#define MR_SIM_STAND_IN_H

#include "sim/sim.h"

typedef enum mr_sim_capture_state {
    MR_SIM_NOT_CAPTURING,
    MR_SIM_CAPTURING,
    MR_SIM_CAPTURE_RUINED,
    MR_SIM_CAPTURE_IMPLICIT /* the legacy stream, while a blocking stream captures */
} mr_sim_capture_state;

/* `id` is 0 unless the stream itself is part of a capture. */
moor_status mr_sim_peek_capture(mr_sim *sim, int device, void *stream, mr_sim_capture_state *state,
                                uint64_t *id);

/* Whether a handle is that of a live stream, and no default one. Asking is no violation. */
bool mr_sim_peek_stream(mr_sim *sim, void *stream, int *device, uint64_t *id);

/* Both blame `call` and say whether there was a capture to ruin. The first takes the one that
 * touching the stream would affect, and the second all in the process. */
bool mr_sim_ruin_stream(mr_sim *sim, int device, void *stream, const char *call);
bool mr_sim_ruin_all(mr_sim *sim, const char *call);

/* Whether any of the device's streams is capturing. */
bool mr_sim_captures_on(mr_sim *sim, int device);

/* Counts a violation that the stand-in found itself. */
void mr_sim_report(mr_sim *sim, mr_sim_violation kind, const char *call, const char *text);

/* Those of every device. Opens none. */
mr_device_props mr_sim_device_props(const mr_sim *sim);

/* Of the allocation, mapping or registration that holds `address`; 0 if there is none. */
size_t mr_sim_size_at(mr_sim *sim, uintptr_t address);

/* Notes the handle that the caller of a stand-in gave for the mapping at `address`. */
void mr_sim_note_mapped_with(mr_sim *sim, uintptr_t address, mr_page_handle handle);

/* A new handle of the page that is mapped at `address`, or 0. `original` gets the noted one. */
mr_page_handle mr_sim_retain_page(mr_sim *sim, uintptr_t address, mr_page_handle *original);

/* set_access or clear_access, for a driver that does them as part of another call. */
moor_status mr_sim_impose_access(mr_sim *sim, uintptr_t address, size_t size, uint64_t devices,
                                 bool allow);

typedef struct mr_sim_pointer {
    mr_pointer_props props;
    int device;      /* that has the memory, or through which it was pinned */
    bool registered; /* and not allocated */
    moor_kind kind;  /* of an allocation, as `free` wants it; else MOOR_DEVICE */
    uintptr_t start; /* of the allocation, single mapping or registration */
    bool mapped;
} mr_sim_pointer;

mr_sim_pointer mr_sim_peek_pointer(mr_sim *sim, uintptr_t address);

/* Where kernels on `device` find a pinned byte. */
uintptr_t mr_sim_peek_alias(mr_sim *sim, int device, uintptr_t address);

/* Whether a registration that the backend made through this device is left. */
bool mr_sim_registered_through(mr_sim *sim, int device);

#endif
