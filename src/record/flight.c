#include "record/flight.h"

#include "base/bytes.h"
#include "base/lock.h"
#include "base/memfd.h"
#include "base/meta.h"
#include "base/status.h"
#include "record/clock.h"
#include "record/flight_texts.h"
#include "record/python_state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHAIN_BITS 17

/* The program's own work evicts our code and tables from the CPU's caches between two events. A
 * batch fetches them once. */
#define RETIRED_AT_ONCE 256

/* A program may fail many times in a row, as it tries smaller sizes. */
#define COPY_INTERVAL_MS 1000

/* What only the writer needs. A link is 1 more than an index in `earlier`, or 0. */
typedef struct indexes {
    uint32_t vacant;
    uint32_t chains[1 << CHAIN_BITS]; /* by the hash of an address */
    uint32_t next[MR_FLIGHT_EARLIER];
    uint64_t live[MR_FLIGHT_PLACES];      /* the bytes of the live blocks in `earlier` */
    uint32_t past_peak[MR_FLIGHT_PLACES]; /* chains the blocks of the peak that have been freed */
    uint32_t past_peak_count;
    mr_flight_texts texts;
} indexes;

/* Guarded by its lock, which is innermost. */
static struct recorder {
    mr_spin lock;
    bool stopped;
    mr_flight *flight;
    indexes *indexes;
    size_t file_size;
    uint64_t next_copy;
} recorder;

/* Set before there is an event. */
static mr_flight_deliver_fn *deliver_file;
static bool has_python;

static _Thread_local struct {
    uint32_t id;
    char name[MR_FLIGHT_THREAD_SIZE];
} this_thread;

/* ---- The blocks that are older than the events ---- */

static uint32_t *chain_of(const mr_flight_event *event)
{
    return &recorder.indexes
                ->chains[event->record.address * 0x9e3779b97f4a7c15U >> (64 - CHAIN_BITS)];
}

/* The oldest events have long left the cache, and waiting for them would be a third of the cost.
 * Inlined, since GCC drops the call of a function that only prefetches. */
MR_INLINE void prefetch_after(uint64_t number)
{
    const mr_flight *flight = recorder.flight;
    __builtin_prefetch(&flight->events[(number + 6) % MR_FLIGHT_EVENTS], 1);
    __builtin_prefetch(chain_of(&flight->events[(number + 4) % MR_FLIGHT_EVENTS]), 1);
    uint32_t link = *chain_of(&flight->events[(number + 2) % MR_FLIGHT_EVENTS]);
    if (link != 0) {
        __builtin_prefetch(&flight->earlier[link - 1], 1);
        __builtin_prefetch(&recorder.indexes->next[link - 1], 1);
    }
}

static uint32_t *link_to(const mr_flight_event *event)
{
    uint64_t address = event->record.address;
    uint32_t *link = chain_of(event);
    while (*link != 0 && (recorder.flight->earlier[*link - 1].record.address != address ||
                          recorder.flight->earlier[*link - 1].context != event->context))
        link = &recorder.indexes->next[*link - 1];
    return link;
}

static void vacate(uint32_t entry)
{
    indexes *own = recorder.indexes;
    recorder.flight->earlier[entry - 1].record.address = 0;
    own->next[entry - 1] = own->vacant;
    own->vacant = entry;
}

static void forget_peak(size_t place)
{
    indexes *own = recorder.indexes;
    for (uint32_t entry; (entry = own->past_peak[place]) != 0; own->past_peak_count--) {
        own->past_peak[place] = own->next[entry - 1];
        vacate(entry);
    }
}

/* Gives a link, or 0. When room runs out, live blocks come before those of a peak. */
static uint32_t take_entry(void)
{
    indexes *own = recorder.indexes;
    mr_flight_head *head = &recorder.flight->head;
    if (own->vacant == 0 && head->earlier_count < mr_flight_earlier_room(recorder.file_size))
        return ++head->earlier_count;
    for (size_t place = 0; own->vacant == 0 && own->past_peak_count != 0; place++)
        forget_peak(place);
    uint32_t entry = own->vacant;
    if (entry != 0) {
        own->vacant = own->next[entry - 1];
        own->next[entry - 1] = 0;
    }
    return entry;
}

/* `link` is the end of a chain. */
static void keep(uint32_t *link, mr_flight_event event)
{
    mr_flight *flight = recorder.flight;
    size_t place = mr_flight_place(&event.record);
    uint64_t live = recorder.indexes->live[place] + event.record.size;
    if (live > flight->peaks[place].bytes) {
        forget_peak(place);
        flight->peaks[place] = (mr_flight_peak){live, event.number};
    }
    if ((*link = take_entry()) == 0) {
        flight->head.lost_blocks++;
        return;
    }
    recorder.indexes->live[place] = live;
    /* The address comes last, since the process may die at any instruction. */
    uint64_t address = event.record.address;
    event.record.address = 0;
    event.spilled = 0;
    flight->earlier[*link - 1] = event;
    MR_STORE(flight->earlier[*link - 1].record.address, address);
}

/* A block of the peak stays until there is a higher one, so a peak costs no copy of the blocks. */
static void release(uint32_t *link)
{
    indexes *own = recorder.indexes;
    uint32_t entry = *link;
    mr_flight_event *block = &recorder.flight->earlier[entry - 1];
    size_t place = mr_flight_place(&block->record);
    *link = own->next[entry - 1];
    own->live[place] -= block->record.size;
    if (block->number > recorder.flight->peaks[place].number) {
        vacate(entry);
        return;
    }
    block->record.type = MR_RECORD_FREE;
    own->next[entry - 1] = own->past_peak[place];
    own->past_peak[place] = entry;
    own->past_peak_count++;
}

static void retire(const mr_flight_event *event)
{
    uint8_t type = event->record.type;
    uint32_t *link = link_to(event);
    if (*link == 0) {
        if (type == MR_RECORD_ALLOCATE)
            keep(link, *event);
    } else if (type == MR_RECORD_FREE || type == MR_RECORD_DROP) {
        release(link);
    } else if (type == MR_RECORD_NAME) {
        recorder.flight->earlier[*link - 1].name = event->name;
    } else if (type == MR_RECORD_SPILL) {
        recorder.flight->earlier[*link - 1].spilled = event->record.size;
    } else if (type == MR_RECORD_ALLOCATE) {
        release(link);
        keep(link_to(event), *event);
    }
}

/* ---- The file ---- */

static int32_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text != NULL && *text >= '0' && *text <= '9' ? (int32_t)strtol(text, NULL, 10) : -1;
}

/* As torchrun, Open MPI, MPICH and Slurm give it. Each of them may run under the next. */
static int32_t find_rank(void)
{
    static const char *const names[][2] = {{"RANK", "WORLD_SIZE"},
                                           {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                           {"PMI_RANK", "PMI_SIZE"},
                                           {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (size_t i = 0; i < MR_COUNT(names); i++) {
        if (number_in(names[i][0]) >= 0 && number_in(names[i][1]) > 1)
            return number_in(names[i][0]);
    }
    return -1;
}

static moor_status no_memory(void)
{
    return mr_fail(MOOR_ERR_OUT_OF_MEMORY, "it cannot map memory for its recording; see ulimit -v");
}

/* A memfd counts against the file size limit. */
static moor_status create_file(int *fd)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(RLIMIT_FSIZE, &limit);
    if (limit.rlim_cur < MR_FLIGHT_LEAST_SIZE)
        return mr_fail(MOOR_ERR_OUT_OF_MEMORY,
                       "its recording needs a file size limit (ulimit -f) of at least %s, not %s",
                       MR_BYTES(MR_FLIGHT_LEAST_SIZE), MR_BYTES(limit.rlim_cur));
    recorder.file_size = mr_min(sizeof(mr_flight), limit.rlim_cur);
    return mr_memfd_create(recorder.file_size, false, fd);
}

/* The mapping holds a lock on the file, by which the reader sees that the process still runs. */
static moor_status map_and_deliver(int fd)
{
    int locked = mr_memfd_lock(fd, O_RDWR, 0, 1);
    if (locked < 0)
        return mr_fail(MOOR_ERR_UNSUPPORTED,
                       "it cannot open its recording through /proc (errno %d)", errno);
    mr_flight *flight = mmap(NULL, sizeof *flight, PROT_READ | PROT_WRITE, MAP_SHARED, locked, 0);
    (void)close(locked);
    if (flight == MAP_FAILED)
        return no_memory();
    (void)madvise(flight, sizeof *flight, MADV_DONTFORK);
    flight->head = (mr_flight_head){.magic = MR_FLIGHT_MAGIC,
                                    .began = mr_record_nanoseconds(CLOCK_REALTIME),
                                    .process = getpid(),
                                    .rank = find_rank()};
    if (deliver_file(fd)) {
        MR_STORE(recorder.flight, flight);
        return MOOR_OK;
    }
    (void)munmap(flight, sizeof *flight);
    return mr_fail(MOOR_ERR_UNSUPPORTED, "it cannot hand a recording to `moorage run --report`; on "
                                         "several machines, put that command after mpirun or srun");
}

/* No descriptor stays open. */
static void start(void)
{
    char warning[MR_MESSAGE_SIZE + 64];
    int fd = -1;
    recorder.indexes = mr_meta_map(sizeof *recorder.indexes);
    moor_status status = recorder.indexes != NULL ? create_file(&fd) : no_memory();
    if (status == MOOR_OK) {
        status = map_and_deliver(fd);
        (void)close(fd);
    }
    if (status == MOOR_OK)
        return;
    mr_meta_unmap(recorder.indexes, sizeof *recorder.indexes);
    recorder.stopped = true;
    (void)snprintf(warning, sizeof warning, "moorage: warning: this process gets no report: %s\n",
                   moor_error_message());
    (void)!write(STDERR_FILENO, warning, strlen(warning));
    (void)deliver_file(-1);
}

static bool copy_part(int fd, const void *part, size_t size)
{
    return pwrite(fd, part, size, (const char *)part - (const char *)recorder.flight) ==
           (ssize_t)size;
}

/* The program may go on for so long that the failure leaves the recording. */
static void deliver_copy(void)
{
    const mr_flight *flight = recorder.flight;
    mr_flight_head head = flight->head;
    int fd;
    if (mr_clock_ms() < recorder.next_copy ||
        mr_memfd_create(recorder.file_size, false, &fd) != MOOR_OK)
        return;
    head.is_copy = true;
    if (pwrite(fd, &head, sizeof head, 0) == sizeof head &&
        copy_part(fd, flight->events,
                  mr_min(head.end, MR_FLIGHT_EVENTS) * sizeof *flight->events) &&
        copy_part(fd, flight->peaks, sizeof flight->peaks) &&
        copy_part(fd, flight->earlier, head.earlier_count * sizeof *flight->earlier) &&
        copy_part(fd, flight->words, head.word_count * sizeof *flight->words))
        (void)deliver_file(fd);
    (void)close(fd);
    recorder.next_copy = mr_clock_ms() + COPY_INTERVAL_MS;
}

/* The caller's errno and message stay, and the thread is not cancelled with the lock held. */
static MR_NOINLINE void unnoticed(void (*work)(void))
{
    char message[MR_MESSAGE_SIZE];
    int error = errno;
    int cancellation;
    (void)snprintf(message, sizeof message, "%s", moor_error_message());
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    work();
    (void)pthread_setcancelstate(cancellation, NULL);
    mr_set_message("%s", message);
    errno = error;
}

/* ---- Events ---- */

static MR_NOINLINE void retire_oldest(void)
{
    mr_flight_head *head = &recorder.flight->head;
    for (size_t i = 0; i < RETIRED_AT_ONCE; i++) {
        prefetch_after(head->first);
        retire(&recorder.flight->events[head->first % MR_FLIGHT_EVENTS]);
        MR_STORE(head->first, head->first + 1);
        atomic_signal_fence(memory_order_seq_cst);
    }
}

static void put(mr_flight_event event)
{
    mr_flight_head *head = &recorder.flight->head;
    mr_flight_event *place = &recorder.flight->events[head->end % MR_FLIGHT_EVENTS];
    if (MR_UNLIKELY(head->end - head->first == MR_FLIGHT_EVENTS))
        retire_oldest();
    __builtin_prefetch(&recorder.flight->events[(head->end + 2) % MR_FLIGHT_EVENTS], 1);
    event.number = head->end;
    *place = event;
    MR_STORE(head->end, head->end + 1);
    if (event.record.type == MR_RECORD_FAILURE)
        unnoticed(deliver_copy);
}

static MR_NOINLINE void register_thread(void)
{
    this_thread.id = (uint32_t)syscall(SYS_gettid);
    (void)prctl(PR_GET_NAME, stpcpy(this_thread.name, "thread "));
}

/* Returns whether the native stack was left short. */
static bool take_frames(const mr_flight_event *event, mr_flight_frames *frames)
{
    const void *caller = mr_native_caller();
    bool unwind = caller != NULL && (event->record.type == MR_RECORD_FAILURE ||
                                     mr_native_may_unwind(event->record.size, event->time));
    frames->native_count = caller != NULL ? mr_native_frames(caller, unwind, frames->native) : 0;
    frames->python = has_python ? mr_python_stack() : NULL;
    frames->thread = has_python ? this_thread.name : NULL;
    return caller != NULL && !unwind;
}

void mr_flight_append(uint32_t context, const uint64_t *record)
{
    mr_flight_frames frames;
    if (MR_UNLIKELY(this_thread.id == 0))
        register_thread();
    mr_flight_event event = {.time = mr_record_nanoseconds(CLOCK_MONOTONIC_COARSE),
                             .context = context,
                             .thread = this_thread.id};
    memcpy(&event.record, record, offsetof(mr_record_block, size));
    if (event.record.depth != 0)
        return;
    const uint64_t *rest = record + offsetof(mr_record_block, size) / MR_RECORD_WORD;
    bool asks = event.record.type == MR_RECORD_ALLOCATE || event.record.type == MR_RECORD_FAILURE;
    event.record.size = asks || event.record.type == MR_RECORD_SPILL ? *rest : 0;
    bool is_short = asks && take_frames(&event, &frames);

    mr_spin_lock(&recorder.lock);
    if (MR_UNLIKELY(recorder.flight == NULL && !recorder.stopped))
        unnoticed(start);
    if (recorder.flight != NULL) {
        mr_flight_texts *texts = &recorder.indexes->texts;
        if (asks && (has_python || frames.native_count != 0))
            event.stack = mr_flight_stack(texts, recorder.flight, &frames);
        recorder.flight->head.short_stacks += is_short;
        if (event.record.type == MR_RECORD_NAME) {
            char name[MOOR_NAME_SIZE + 1] = "";
            memcpy(name, rest, mr_min(event.record.stream, MOOR_NAME_SIZE));
            event.name = mr_flight_name(texts, recorder.flight, name);
        }
        put(event);
    }
    mr_spin_unlock(&recorder.lock);
}

/* Takes no lock, since a signal handler may call exit while its own thread holds it. */
static void note_exit(int status, void *unused)
{
    (void)unused;
    mr_flight *flight = MR_LOAD(recorder.flight);
    if (flight != NULL) {
        flight->head.exit_status = status & 0xff;
        MR_STORE(flight->head.has_exited, true);
    }
}

static void prepare(void)
{
    (void)on_exit(note_exit, NULL);
    has_python = mr_python_find();
}

uint32_t mr_flight_join(mr_flight_deliver_fn *deliver)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static uint32_t contexts;
    (void)pthread_once(&once, prepare);
    mr_native_find();
    mr_spin_lock(&recorder.lock);
    deliver_file = deliver;
    uint32_t number = ++contexts;
    mr_spin_unlock(&recorder.lock);
    return number;
}

void mr_flight_reset_in_child(void)
{
    recorder = (struct recorder){0};
    this_thread.id = 0;
    mr_python_state_reset_in_child();
}
