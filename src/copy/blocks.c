#include "copy/blocks.h"

#include "base/meta.h"
#include "copy/batch.h"
#include "copy/copy.h"

#include <inttypes.h>

/* Transfers in each batch, where the kernel cannot be used. */
#define BATCH_LENGTH ((size_t)16384)

/* An index in a table is a slow read across the link, of 8 items at once. So where each item is a
 * warp's whole turn, and there are enough for all warps, one warp takes that many in a row. */
#define STREAK 8
#define STREAKS_FROM 4096

/* The destination or the source. */
typedef struct {
    const char *name;
    moor_index index;
    bool index_on_device;
    void *fetched; /* the host's copy of such an index */
    /* Host memory that was found to be pinned throughout, with aliases at one distance. */
    uintptr_t base;
    size_t size;
    uintptr_t to_alias;
} end;

typedef struct {
    mr_block_copy copy;
    mr_skip_reports *reports;
    end to;
    end from;
    mr_job job;
} call;

/* ---- Checks ---- */

static int64_t row_of(const moor_index *index, size_t position)
{
    if (index->items == NULL)
        return (int64_t)position;
    const void *item = (const char *)index->items + position * index->step;
    return index->item_size == sizeof(int64_t) ? *(const int64_t *)item : *(const int32_t *)item;
}

/* From the first of `count` things to the end of the last, or SIZE_MAX. */
static size_t span_of(size_t count, size_t stride, size_t size)
{
    size_t span;
    if (__builtin_mul_overflow(count - 1, stride, &span) ||
        __builtin_add_overflow(span, size, &span))
        return SIZE_MAX;
    return span;
}

static size_t index_span(const call *c, const moor_index *index)
{
    return span_of(c->copy.count, index->step, index->item_size);
}

static moor_status locate_index(call *c, end *side)
{
    moor_index *index = &side->index;
    if (index->item_size != sizeof(int32_t) && index->item_size != sizeof(int64_t))
        return mr_fail(MOOR_ERR_INVALID, "the items of the %s's index have %zu bytes, not 4 or 8",
                       side->name, index->item_size);
    index->step = index->step != 0 ? index->step : index->item_size;
    if (((uintptr_t)index->items | index->step) % index->item_size != 0)
        return mr_fail(MOOR_ERR_INVALID, "the items of the %s's index are misaligned", side->name);
    MR_TRY(mr_side_begin(&c->job.from, (uintptr_t)index->items, index_span(c, index)));
    side->index_on_device = mr_side_on_device(&c->job.from);
    return MOOR_OK;
}

/* The link is idle meanwhile, so the usual indexes get loops that the compiler can vectorise. A
 * good row is not negative, and neither is its distance from the last. */
static bool surely_in_range(const moor_index *index, size_t count)
{
    enum {
        GROUP = 16
    };
    uint64_t last = index->rows - 1;
    uint64_t signs = 0;
    size_t i = 0;
    if (index->items == NULL)
        return count <= index->rows;
    for (; index->step == sizeof(int64_t) && index->item_size == index->step && i + GROUP <= count;
         i += GROUP) {
        const uint64_t *rows = (const uint64_t *)index->items + i;
        for (size_t j = 0; j < GROUP; j++)
            signs |= rows[j] | (last - rows[j]);
    }
    for (; index->step == sizeof(int32_t) && i + GROUP <= count; i += GROUP) {
        const uint32_t *rows = (const uint32_t *)index->items + i;
        uint32_t narrow = 0;
        for (size_t j = 0; j < GROUP; j++)
            narrow |= rows[j] | ((uint32_t)last - rows[j]);
        signs |= (uint64_t)narrow << 32;
    }
    for (; i < count; i++)
        signs |= (uint64_t)row_of(index, i) | (last - (uint64_t)row_of(index, i));
    return signs >> 63 == 0;
}

static moor_status check_index(call *c, end *side)
{
    const moor_index *index = &side->index;
    if (index->rows > MR_LAUNCH_MOST || c->copy.count > MR_LAUNCH_MOST)
        return mr_fail(MOOR_ERR_TOO_LARGE, "there may be at most %u rows and pairs",
                       MR_LAUNCH_MOST);
    if (index->rows == 0)
        return mr_fail(MOOR_ERR_OUT_OF_RANGE, "the %s has no rows", side->name);
    if (index->items != NULL)
        MR_TRY(locate_index(c, side));
    if (side->index_on_device || surely_in_range(index, c->copy.count))
        return MOOR_OK;
    for (size_t i = 0; i < c->copy.count; i++) {
        if ((uint64_t)row_of(index, i) >= index->rows)
            return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                           "pair %zu names row %" PRId64 " of the %s, which has %zu", i,
                           row_of(index, i), side->name, index->rows);
    }
    return MOOR_OK;
}

/* A sparse buffer need be committed only where rows are chosen, which a batch finds out. */
static moor_status check_rows(mr_side *side, const void *base, size_t span, bool *whole)
{
    side->sparse = NULL;
    moor_status status = mr_side_begin(side, (uintptr_t)base, span);
    if (status != MOOR_ERR_UNKNOWN_POINTER || side->sparse == NULL)
        return status;
    *whole = false;
    return MOOR_OK;
}

static moor_status check_plane(call *c, const moor_plane *plane, bool *whole)
{
    if (plane->size == 0)
        return mr_fail(MOOR_ERR_INVALID, "its rows have no bytes");
    if (plane->to_stride < plane->size && c->to.index.rows > 1)
        return mr_fail(MOOR_ERR_OVERLAP, "the destination's rows overlap each other");
    MR_TRY(check_rows(&c->job.to, plane->to,
                      span_of(c->to.index.rows, plane->to_stride, plane->size), whole));
    return check_rows(&c->job.from, plane->from,
                      span_of(c->from.index.rows, plane->from_stride, plane->size), whole);
}

/* Within one array, pairs that depend on each other would lose a row, as a swap does. */
static moor_status check_independent(const call *c)
{
    const moor_index *to = &c->to.index;
    const moor_index *from = &c->from.index;
    moor_status status = MOOR_OK;
    uint8_t *written = mr_meta_alloc(mr_max(to->rows, from->rows) / 8 + 1);
    if (written == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    for (size_t i = 0; i < c->copy.count; i++) {
        if (row_of(to, i) != row_of(from, i))
            written[row_of(to, i) / 8] |= (uint8_t)(1U << row_of(to, i) % 8);
    }
    for (size_t i = 0; i < c->copy.count && status == MOOR_OK; i++) {
        if ((written[row_of(from, i) / 8] >> row_of(from, i) % 8 & 1) != 0)
            status = mr_fail(MOOR_ERR_OVERLAP,
                             "pair %zu reads row %" PRId64 ", which another pair writes", i,
                             row_of(from, i));
    }
    mr_meta_free(written);
    return status;
}

static moor_status check(call *c, bool *whole)
{
    bool in_place = false;
    MR_TRY(check_index(c, &c->to));
    MR_TRY(check_index(c, &c->from));
    for (size_t i = 0; i < c->copy.plane_count; i++) {
        const moor_plane *plane = &c->copy.planes[i];
        in_place |= plane->to == plane->from && plane->to_stride == plane->from_stride;
        moor_status status = check_plane(c, plane, whole);
        if (status != MOOR_OK)
            return mr_fail(status, "plane %zu: %s", i, moor_error_message());
    }
    return in_place && !c->to.index_on_device && !c->from.index_on_device ? check_independent(c)
                                                                          : MOOR_OK;
}

/* ---- By the kernel ---- */

/* Whether the host memory that `side` has just begun is pinned, with aliases at one distance. */
static bool learn_aliases(mr_job *job, mr_side *side, end *known, uintptr_t base, size_t span)
{
    known->size = 0;
    known->base = side->stretch->base;
    known->to_alias = mr_side_alias(side, base, job->device) - base;
    uintptr_t at = base;
    for (; at - base < span; at += mr_side_reach(side, at)) {
        uintptr_t alias =
            mr_side_seek(side, at) == MOOR_OK ? mr_side_alias(side, at, job->device) : 0;
        if (alias == 0 || alias != at + known->to_alias ||
            (side == &job->to && side->stretch->read_only))
            return false;
    }
    known->size = at - known->base;
    return true;
}

/* Declares the use of a range, and sets `alias` to where the kernel finds it, or to 0. */
static moor_status reach(mr_job *job, mr_side *side, end *known, const void *start, size_t span,
                         unsigned long long *alias)
{
    uintptr_t base = (uintptr_t)start;
    MR_TRY(mr_side_begin(side, base, span));
    if (mr_side_on_device(side))
        *alias = mr_side_alias(side, base, job->device);
    else if (mr_covers(known->base, known->size, base, span) ||
             learn_aliases(job, side, known, base, span))
        *alias = base + known->to_alias;
    else
        *alias = 0;
    return *alias != 0 ? mr_job_declare(job, side) : MOOR_OK;
}

static bool same_shape(const moor_plane *a, const moor_plane *b)
{
    return a->size == b->size && a->to_stride == b->to_stride && a->from_stride == b->from_stride;
}

static size_t parts_of(const moor_plane *plane)
{
    return (plane->size - 1) / MR_LAUNCH_PART + 1;
}

/* A plane as the kernel sees it. */
typedef struct {
    unsigned long long to;
    unsigned long long from;
    bool within; /* the device */
} aliased_plane;

typedef struct {
    aliased_plane *planes;
    unsigned long long to_index; /* of one on the device */
    unsigned long long from_index;
    size_t most_parts;
    mr_copy_port *port;
    mr_buffer *report;
} plan;

static moor_status reach_plane(call *c, const moor_plane *plane, aliased_plane *found, bool *usable)
{
    mr_job *job = &c->job;
    MR_TRY(reach(job, &job->to, &c->to, plane->to,
                 span_of(c->to.index.rows, plane->to_stride, plane->size), &found->to));
    MR_TRY(reach(job, &job->from, &c->from, plane->from,
                 span_of(c->from.index.rows, plane->from_stride, plane->size), &found->from));
    bool to_device = mr_side_on_device(&job->to);
    bool from_device = mr_side_on_device(&job->from);
    found->within = to_device && from_device;
    /* An index on the device is worth the kernel at any size, since the host need not wait. */
    bool suits =
        c->to.index_on_device || c->from.index_on_device ||
        plane->size < mr_batch_kernel_below(&c->copy.options, c->copy.count * c->copy.plane_count,
                                            found->within);
    *usable = found->to != 0 && found->from != 0 && (to_device || from_device) && suits &&
              parts_of(plane) <= MR_LAUNCH_MOST / MR_LAUNCH_PLANES;
    return MOOR_OK;
}

static moor_status reach_index(call *c, const end *side, unsigned long long *alias, bool *usable)
{
    if (!side->index_on_device)
        return MOOR_OK;
    MR_TRY(reach(&c->job, &c->job.from, &c->from, side->index.items, index_span(c, &side->index),
                 alias));
    *usable &= *alias != 0;
    return MOOR_OK;
}

static bool needs_table(const end *side)
{
    return side->index.items != NULL && !side->index_on_device;
}

/* Loads the kernel, and sets a table aside for its reports. NULL if either cannot be had. */
static mr_buffer *first_use(call *c, mr_copy_port *port)
{
    const mr_job *job = &c->job;
    mr_buffer *fresh = job->backend->ops->gather_load(job->backend, job->device) == MOOR_OK
                           ? mr_buffers_take(&port->tables, true)
                           : NULL;
    mr_buffer *present = NULL;
    if (fresh == NULL)
        return NULL;
    *(unsigned *)fresh->base = 0;
    if (__atomic_compare_exchange_n(&c->reports->of_device[job->device], &present, fresh, false,
                                    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return fresh;
    mr_buffers_give(&port->tables, fresh);
    return present;
}

/* Leaves the report NULL if the kernel is not to be used. */
static moor_status make_plan(call *c, plan *p)
{
    mr_job *job = &c->job;
    bool usable = true;
    bool capturing;
    MR_TRY(mr_job_capturing(job, &capturing));
    /* A graph would read a table long after it was reused. */
    if (capturing && (needs_table(&c->to) || needs_table(&c->from)))
        return MOOR_OK;
    for (size_t i = 0; i < c->copy.plane_count && usable; i++) {
        MR_TRY(reach_plane(c, &c->copy.planes[i], &p->planes[i], &usable));
        p->most_parts = mr_max(p->most_parts, parts_of(&c->copy.planes[i]));
    }
    MR_TRY(reach_index(c, &c->to, &p->to_index, &usable));
    MR_TRY(reach_index(c, &c->from, &p->from_index, &usable));
    p->port = usable ? mr_copier_port(job->copier, job->device) : NULL;
    if (p->port == NULL)
        return MOOR_OK;
    p->report = MR_LOAD(c->reports->of_device[job->device]);
    if (p->report == NULL && !capturing)
        p->report = first_use(c, p->port);
    return MOOR_OK;
}

/* A host's index goes into the table, at `offset`. */
static void set_index(mr_launch_side *launch, const end *side, unsigned long long alias,
                      const mr_block_launch *pairs, const mr_buffer *table, size_t offset)
{
    const moor_index *index = &side->index;
    launch->rows = (unsigned)index->rows;
    launch->index = alias != 0 ? alias + pairs->first * index->step : 0;
    launch->step = index->step;
    launch->wide = index->item_size == sizeof(int64_t);
    if (!needs_table(side))
        return;
    unsigned *items = (unsigned *)(table->base + offset);
    for (size_t i = 0; i < pairs->pairs; i++)
        items[i] = (unsigned)row_of(index, pairs->first + i);
    launch->index = table->alias + offset;
    launch->step = sizeof *items;
    launch->wide = false;
}

/* One launch for each run of planes that have the same shape. */
static moor_status launch_planes(const call *c, const plan *p, mr_block_launch *launch)
{
    const mr_job *job = &c->job;
    for (size_t i = 0; i < c->copy.plane_count;) {
        const moor_plane *shape = &c->copy.planes[i];
        bool within = p->planes[i].within;
        launch->size = shape->size;
        launch->parts = (unsigned)parts_of(shape);
        launch->to.stride = shape->to_stride;
        launch->from.stride = shape->from_stride;
        for (launch->planes = 0;
             launch->planes < MR_LAUNCH_PLANES && i < c->copy.plane_count &&
             same_shape(shape, &c->copy.planes[i]) && p->planes[i].within == within;
             launch->planes++, i++) {
            launch->to.planes[launch->planes] = p->planes[i].to;
            launch->from.planes[launch->planes] = p->planes[i].from;
        }
        bool streaks = (needs_table(&c->to) || needs_table(&c->from)) && !within &&
                       launch->planes * launch->parts < STREAK && launch->pairs >= STREAKS_FROM;
        launch->streak = streaks ? STREAK : 1;
        MR_TRY(job->backend->ops->gather_blocks(job->backend, job->device, job->native, launch,
                                                mr_batch_width(&c->copy.options, within)));
    }
    return MOOR_OK;
}

/* The first is short, so that the link starts soon, and a long one is filled meanwhile. */
static mr_buffer *take_table(mr_copy_port *port, size_t done, size_t left, mr_buffers **stock)
{
    bool worth_long = done != 0 && left > 4 * (port->tables.shape.size / 2 / sizeof(unsigned));
    mr_buffer *table = worth_long ? mr_buffers_take(&port->long_tables, false) : NULL;
    *stock = table != NULL ? &port->long_tables : &port->tables;
    return table != NULL ? table : mr_buffers_take(*stock, true);
}

/* Stops early, with no failure, if no table can be had. */
static moor_status launch_pairs(const call *c, const plan *p, size_t *done)
{
    mr_buffers *tables = &p->port->tables;
    bool tabled = needs_table(&c->to) || needs_table(&c->from);
    mr_block_launch launch = {.report = p->report->alias};
    for (; *done < c->copy.count; *done += launch.pairs) {
        mr_buffer *table =
            tabled ? take_table(p->port, *done, c->copy.count - *done, &tables) : NULL;
        if (tabled && table == NULL)
            break;
        size_t half = tables->shape.size / 2;
        size_t most = MR_LAUNCH_MOST / MR_LAUNCH_PLANES / p->most_parts;
        most = tabled ? mr_min(most, half / sizeof(unsigned)) : most;
        launch.first = (unsigned)*done;
        launch.pairs = (unsigned)mr_min(c->copy.count - *done, most);
        set_index(&launch.to, &c->to, p->to_index, &launch, table, 0);
        set_index(&launch.from, &c->from, p->from_index, &launch, table, half);
        moor_status status = launch_planes(c, p, &launch);
        if (table != NULL) {
            MR_TRY(mr_buffers_mark(tables, table, c->job.native));
            mr_buffers_give_marked(tables, table);
        }
        MR_TRY(status);
    }
    return MOOR_OK;
}

/* Counts the pairs that it has queued in `done`. */
static moor_status by_kernel(call *c, size_t *done)
{
    const moor_plane *first = c->copy.planes;
    MR_TRY(mr_job_place(&c->job, &(moor_transfer){first->to, first->from, first->size}, 1));
    if (c->job.device == MOOR_NO_DEVICE || c->copy.options.method == MOOR_BATCH_DRIVER ||
        !c->job.backend->gathers_blocks)
        return MOOR_OK;
    plan p = {.planes = mr_meta_alloc(c->copy.plane_count * sizeof *p.planes), .most_parts = 1};
    moor_status status = p.planes != NULL ? make_plan(c, &p) : MOOR_ERR_OUT_OF_MEMORY;
    if (status == MOOR_OK && p.report != NULL)
        status = launch_pairs(c, &p, done);
    mr_meta_free(p.planes);
    return status;
}

/* ---- By batches ---- */

/* Waits for the stream, whose work may write the index. */
static moor_status fetch_index(const call *c, const mr_holds *holds, end *side)
{
    const moor_batch_options by_driver = {.method = MOOR_BATCH_DRIVER};
    if (!side->index_on_device)
        return MOOR_OK;
    size_t span = index_span(c, &side->index);
    side->fetched = mr_meta_alloc(span);
    if (side->fetched == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_transfer transfer = {side->fetched, side->index.items, span};
    moor_status status =
        mr_copy(c->job.copier, holds, &transfer, 1, c->copy.stream, &by_driver, false);
    if (status != MOOR_OK)
        return mr_fail(status,
                       "the host must read the %s's index, since the kernel is not in use: %s",
                       side->name, moor_error_message());
    side->index.items = side->fetched;
    return MOOR_OK;
}

static moor_status by_batches(call *c, const mr_holds *holds, size_t first, moor_transfer *list)
{
    const mr_block_copy *copy = &c->copy;
    size_t length = 0;
    MR_TRY(fetch_index(c, holds, &c->to));
    MR_TRY(fetch_index(c, holds, &c->from));
    for (size_t i = first; i < copy->count; i++) {
        size_t to = (size_t)row_of(&c->to.index, i);
        size_t from = (size_t)row_of(&c->from.index, i);
        if (to >= c->to.index.rows || from >= c->from.index.rows) {
            MR_STORE(c->reports->on_host, (unsigned)i + 1);
            continue;
        }
        for (const moor_plane *at = copy->planes; at != copy->planes + copy->plane_count; at++) {
            list[length] =
                (moor_transfer){(char *)at->to + to * at->to_stride,
                                (const char *)at->from + from * at->from_stride, at->size};
            length += list[length].to != list[length].from;
            if (length == BATCH_LENGTH) {
                MR_TRY(mr_copy(c->job.copier, holds, list, length, copy->stream, &copy->options,
                               false));
                length = 0;
            }
        }
    }
    return mr_copy(c->job.copier, holds, list, length, copy->stream, &copy->options, false);
}

/* ---- The calls ---- */

moor_status mr_copy_blocks(mr_copier *copier, const mr_holds *holds, mr_skip_reports *reports,
                           const mr_block_copy *given)
{
    if (given->count == 0 || given->plane_count == 0)
        return mr_copy(copier, holds, NULL, 0, given->stream, &given->options, false);
    call c;
    size_t done = 0;
    bool whole = true;
    c.copy = *given;
    c.reports = reports;
    c.to = (end){.name = "destination", .index = given->to};
    c.from = (end){.name = "source", .index = given->from};
    mr_job_open(&c.job, copier, holds, given->stream, false);
    moor_status status = check(&c, &whole);
    if (status == MOOR_OK && whole)
        status = by_kernel(&c, &done);
    MR_TRY(mr_job_close(&c.job, status));
    if (done == given->count)
        return MOOR_OK;
    size_t room = mr_min(mr_min(given->plane_count, BATCH_LENGTH) * given->count, BATCH_LENGTH);
    moor_transfer *list = mr_meta_alloc(room * sizeof *list);
    status = list != NULL ? by_batches(&c, holds, done, list) : MOOR_ERR_OUT_OF_MEMORY;
    mr_meta_free(list);
    mr_meta_free(c.to.fetched);
    mr_meta_free(c.from.fetched);
    return status;
}

/* Only a word that is set is written, so that a device's report is not overwritten by a 0. */
static void take_word(unsigned *word, unsigned *found)
{
    if (MR_LOAD(*word) != 0)
        *found = (unsigned)mr_max(*found, __atomic_exchange_n(word, 0, __ATOMIC_RELAXED));
}

moor_status mr_skip_reports_take(mr_skip_reports *reports)
{
    unsigned found = 0;
    take_word(&reports->on_host, &found);
    for (int device = 0; device < MR_MAX_DEVICES; device++) {
        const mr_buffer *report = MR_LOAD(reports->of_device[device]);
        if (report != NULL)
            take_word((unsigned *)report->base, &found);
    }
    if (found == 0)
        return MOOR_OK;
    return mr_fail(MOOR_ERR_OUT_OF_RANGE,
                   "an earlier copy of blocks skipped pair %u, and maybe others, since an index on "
                   "the device was out of range",
                   found - 1);
}
