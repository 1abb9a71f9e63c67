/* Tries, once in a process, whether the runtime maps as a paged pool needs. Its faults have come
 * and gone between patch releases and vendors' builds, so the version does not tell:
 * - hipMemSetAccess sums the sizes of the reservation's mappings, in the order of the host's heap,
 *   and refuses a size that it does not meet on the way;
 * - a page's memory is not given back, or only with the whole reservation.
 * The trial also moves a page as the heap does, and checks that writes follow it. */
#include "backend/hip/hip_backend.h"
#include "backend/hip/runtime.h"

#include <stdio.h>

#define RELEASE_TIMEOUT_MS 10

/* Others who allocate meanwhile can make a sound runtime look as if it kept the memory. */
#define ATTEMPTS 3

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards both; held through a trial */
static bool tried;
static char fault[MR_MESSAGE_SIZE]; /* empty if the runtime is sound */

/* A page is known by its size in granules. */
enum {
    NONE,
    SMALL,
    LARGE,
    SLOTS = SMALL + LARGE,
};

typedef struct trial {
    mr_backend *backend;
    int device;
    size_t granule;
    uintptr_t base;
    void *stream;
    mr_page_handle pages[LARGE + 1];
    unsigned mapped[SLOTS]; /* the page that begins at each granule */
} trial;

static uintptr_t address_of(const trial *t, unsigned slot)
{
    return t->base + slot * t->granule;
}

static moor_status allow(const trial *t, unsigned slot)
{
    return mr_hip_set_access(t->backend, t->device, address_of(t, slot),
                             t->mapped[slot] * t->granule, (uint64_t)1 << t->device);
}

static moor_status map(trial *t, unsigned slot, unsigned page)
{
    MR_TRY(
        mr_hip_map(t->backend, t->device, address_of(t, slot), page * t->granule, t->pages[page]));
    t->mapped[slot] = page;
    return MOOR_OK;
}

static moor_status unmap(trial *t, unsigned slot)
{
    size_t size = t->mapped[slot] * t->granule;
    t->mapped[slot] = NONE;
    return size != 0 ? mr_hip_unmap(t->backend, t->device, address_of(t, slot), size) : MOOR_OK;
}

static moor_status fill(const trial *t, unsigned granules, uint8_t byte)
{
    MR_TRY(mr_hip_fill(t->backend, t->device, t->stream, t->base, byte, granules * t->granule));
    return mr_hip_stream_sync(t->backend, t->device, t->stream);
}

/* The small page is filled at its first address and read at its second, after the large one has
 * taken its place and been filled there. A fill and a copy each cross from one mapping to another.
 */
static moor_status move_pages(trial *t)
{
    uint8_t bytes[2] = {0};
    MR_TRY(mr_hip_stream_create(t->backend, t->device, &t->stream));
    for (unsigned page = SMALL; page <= LARGE; page++)
        MR_TRY(mr_hip_page_create(t->backend, t->device, page * t->granule, &t->pages[page]));
    MR_TRY(map(t, 0, SMALL));
    MR_TRY(map(t, SMALL, LARGE));
    /* With both mapped, such a sum misses one of their sizes in either order. */
    MR_TRY(allow(t, 0));
    MR_TRY(allow(t, SMALL));
    MR_TRY(fill(t, SMALL + LARGE, 1));
    MR_TRY(unmap(t, SMALL));
    MR_TRY(map(t, LARGE, SMALL));
    MR_TRY(allow(t, LARGE));
    MR_TRY(unmap(t, 0));
    MR_TRY(map(t, 0, LARGE));
    MR_TRY(allow(t, 0));
    MR_TRY(fill(t, LARGE, 2));
    MR_TRY(mr_hip_copy(t->backend, t->device, t->stream, (mr_route){.direction = MR_TO_HOST},
                       (moor_transfer){bytes, (void *)(address_of(t, LARGE) - 1), sizeof bytes}));
    MR_TRY(mr_hip_stream_sync(t->backend, t->device, t->stream));
    return bytes[0] == 2 && bytes[1] == 1
               ? MOOR_OK
               : mr_fail(MOOR_ERR_DRIVER, "writes do not follow a page that moves");
}

static size_t available(const trial *t)
{
    mr_hip_scope scope = mr_hip_enter_relaxed(t->backend, t->device);
    size_t bytes = 0;
    size_t capacity;
    MR_HIP_DO(&scope, hipMemGetInfo, &bytes, &capacity);
    (void)mr_hip_leave(&scope);
    return bytes;
}

/* MOOR_ERR_BUSY if all else was well, but the memory did not show as free. */
static moor_status give_pages_back(trial *t, moor_status status)
{
    mr_timeout timeout = {.ms = RELEASE_TIMEOUT_MS};
    if (t->stream != NULL)
        status = mr_first_failure(status, mr_hip_stream_destroy(t->backend, t->device, t->stream));
    size_t expected = available(t) + LARGE * t->granule;
    for (unsigned slot = 0; slot < SLOTS; slot++)
        status = mr_first_failure(status, unmap(t, slot));
    for (unsigned page = SMALL; page <= LARGE && t->pages[page] != 0; page++)
        status =
            mr_first_failure(status, mr_hip_page_release(t->backend, t->device, t->pages[page]));
    while (status == MOOR_OK && available(t) < expected) {
        if (!mr_nap(&timeout))
            status = mr_fail(MOOR_ERR_BUSY, "a released page's memory does not come back");
    }
    return status;
}

static moor_status run(mr_backend *backend, int device)
{
    trial t = {backend, device, .granule = ((mr_hip *)backend)->devices[device].props.granularity};
    MR_TRY(mr_hip_reserve_untried(backend, device, SLOTS * t.granule, &t.base));
    moor_status status = give_pages_back(&t, move_pages(&t));
    return mr_first_failure(status, mr_hip_unreserve(backend, device, t.base, SLOTS * t.granule));
}

/* Fails only for want of memory, which decides nothing. */
static moor_status decide(mr_backend *backend, int device)
{
    moor_status status = MOOR_ERR_BUSY;
    for (unsigned attempt = 0; attempt < ATTEMPTS && status == MOOR_ERR_BUSY; attempt++)
        status = run(backend, device);
    if (status == MOOR_ERR_OUT_OF_MEMORY)
        return status;
    (void)snprintf(fault, sizeof fault, "%s", status != MOOR_OK ? moor_error_message() : "");
    tried = true;
    return MOOR_OK;
}

moor_status mr_hip_try_mapping(mr_backend *backend, int device)
{
    (void)pthread_mutex_lock(&lock);
    moor_status status = tried ? MOOR_OK : decide(backend, device);
    if (status == MOOR_OK && fault[0] != '\0')
        status = mr_fail(
            MOOR_ERR_UNSUPPORTED,
            "this HIP runtime cannot map as a paged pool needs (%s); use a segmented pool", fault);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

#ifdef MR_TEST_SWITCHES
void mr_hip_forget_trial(void)
{
    (void)pthread_mutex_lock(&lock);
    tried = false;
    (void)pthread_mutex_unlock(&lock);
}
#endif
