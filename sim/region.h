/* What an address leads to. Shared by the code that makes memory and the code that touches it. */
#ifndef MR_SIM_REGION_H
#define MR_SIM_REGION_H

#include "sim/model.h"

/* Physical device memory: a page, or what lies behind one allocation. */
typedef struct mr_sim_page {
    int device;
    size_t size;
    bool in_ram;
    size_t refs; /* its handle, and each region */
    mr_sim_shadow shadow;
    mr_span *chunks;              /* its bytes */
    struct mr_sim_region *opened; /* where ipc_open has put it, or NULL */
} mr_sim_page;

/* A physical byte: an offset in a page or, with no page, a host address. */
typedef struct mr_sim_place {
    mr_sim_page *page;
    uintptr_t at;
} mr_sim_place;

typedef enum mr_sim_registrant {
    MR_SIM_NO_REGISTRATION,
    MR_SIM_BY_BACKEND,
    MR_SIM_BY_OTHERS
} mr_sim_registrant;

/* One mapping, allocation or registration. */
typedef struct mr_sim_region {
    mr_span span;
    mr_sim_page *page; /* NULL for pinned and managed memory */
    moor_kind kind;    /* of an allocation */
    bool is_mapping;
    mr_page_handle mapped_with; /* only a stand-in sets it */
    size_t opens;               /* if it is what ipc_open gave */
    uint64_t access;            /* of a mapping: the devices that may use it */
    mr_sim_clock users;         /* the work that has used these addresses */

    /* The rest is for pinned memory. */
    mr_sim_registrant registrant;
    int device; /* through which it was pinned */
    bool read_only;
    struct mr_sim_alias *aliases;
} mr_sim_region;

/* Where one device finds a pinned region, if not at the host's addresses. Made on first use. */
typedef struct mr_sim_alias {
    mr_span span;
    mr_sim_region *region;
    int device;
    struct mr_sim_alias *next;
} mr_sim_alias;

/* ---- memory.c ---- */

moor_status mr_sim_take_addresses(mr_sim *sim, size_t size, uintptr_t *address);
void mr_sim_return_addresses(mr_sim *sim, uintptr_t address, size_t size);
/* All of an allocation's page, at addresses of its own. */
moor_status mr_sim_add_view(mr_sim *sim, mr_sim_page *page, mr_sim_region **view);
void mr_sim_drop_view(mr_sim *sim, mr_sim_region *view);
/* Counts a violation unless the host has seen all of the region's users finish. */
void mr_sim_expect_unused(mr_sim *sim, const mr_sim_region *region, const char *call);

/* ---- peer.c ---- */

/* The devices that may use it. */
uint64_t mr_sim_allowed(const mr_sim *sim, const mr_sim_region *region);

/* ---- bytes.c ---- */

void mr_sim_bytes_fill(mr_sim *sim, mr_sim_place to, uint8_t byte, size_t size);
void mr_sim_bytes_copy(mr_sim *sim, mr_sim_place to, mr_sim_place from, size_t size);
/* With its bytes and its shadow. */
void mr_sim_page_free(mr_sim *sim, mr_sim_page *page);

/* ---- access.c ---- */

/* Finds `address`, and says how many of `size` bytes lie together there: 0 if there is no memory,
 * or it is pageable and that is not allowed. */
size_t mr_sim_locate(mr_sim *sim, uintptr_t address, size_t size, bool pageable,
                     mr_sim_place *place);

/* ---- pin.c ---- */

/* The registration or pinned allocation that holds a host address, or NULL. */
mr_sim_region *mr_sim_pinned_at(mr_sim *sim, uintptr_t address);
void mr_sim_drop_aliases(mr_sim *sim, mr_sim_region *region);
void mr_sim_drop_registration(mr_sim *sim, mr_sim_region *region);

#endif
