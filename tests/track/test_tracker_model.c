/* The tracker, through the public interface, beside a plain list of what is live. */
#include "support/scene.h"

enum {
    MOST = 400,
    TOP_POOLS = 7,
    MOST_POOLS = TOP_POOLS + 12,
    STEPS = 8000,
    FOREIGN_SPAN = 1 << 20
};

typedef struct entry {
    moor_info info; /* size 0: unused */
    struct entry *parent;
    size_t pools_inside;
} entry;

typedef struct {
    moor_pool *pool; /* NULL: unused */
    moor_kind kind;
    int device;
    entry *parent;
    uint64_t last_sequence[2];
} home;

static struct {
    uint64_t seed;
    entry entries[MOST];
    home homes[MOST_POOLS];
    moor_stream *streams[2][2];
    uint64_t sequences[STEPS];
    size_t made;
} m;

/* Over all programs, since where the kernel puts host memory steers each one a little. */
static struct {
    size_t deepest;
    size_t overlaps;
    size_t pools_in_foreign;
} met;

static size_t below(size_t bound)
{
    return test_below(&m.seed, bound);
}

static entry *innermost(const char *at)
{
    entry *best = NULL;
    for (entry *e = m.entries; e < m.entries + MOST; e++) {
        if ((uintptr_t)at - (uintptr_t)e->info.base < e->info.rounded &&
            (best == NULL || e->info.depth > best->info.depth))
            best = e;
    }
    return best;
}

static void assert_describes(const moor_info *got, const entry *e, const char *at)
{
    assert_ptr_equal(got->base, e->info.base);
    assert_int_equal(got->size, e->info.size);
    assert_int_equal(got->offset, at - (char *)e->info.base);
    assert_int_equal(got->rounded, e->info.rounded);
    assert_int_equal(got->kind, e->info.kind);
    assert_int_equal(got->device, e->info.device);
    assert_ptr_equal(got->pool, e->info.pool);
    assert_int_equal(got->sequence, e->info.sequence);
    assert_int_equal(got->depth, e->info.depth);
    assert_memory_equal(&got->label, &e->info.label, sizeof got->label);
}

static void probe(const char *at)
{
    const entry *e = innermost(at);
    moor_info got = MOOR_INFO_INIT;
    if (e == NULL) {
        assert_status(look_up(at, below(2)), MOOR_ERR_UNKNOWN_POINTER);
        return;
    }
    size_t offset = (size_t)(at - (char *)e->info.base);
    if (offset >= e->info.size) {
        assert_status(look_up(at, 1), MOOR_ERR_OUT_OF_RANGE);
        return;
    }
    assert_status(look_up(at, e->info.size - offset + 1), MOOR_ERR_OUT_OF_RANGE);
    assert_status(look_up(at, SIZE_MAX), MOOR_ERR_OUT_OF_RANGE);
    assert_ok(look_up(at, 0));
    assert_ok(moor_lookup(ctx, at, e->info.size - offset, &got));
    for (; e != NULL; e = e->parent) {
        assert_describes(&got, e, at);
        assert_status(moor_lookup_parent(ctx, &got, &got),
                      e->parent != NULL ? MOOR_OK : MOOR_ERR_UNKNOWN_POINTER);
    }
}

static void probe_edges(moor_info info)
{
    const char *base = info.base;
    const char *edges[] = {base - 1,
                           base,
                           base + below(info.size),
                           base + info.size - 1,
                           base + info.size,
                           base + info.rounded - 1,
                           base + info.rounded};
    for (size_t i = 0; i < MR_COUNT(edges); i++)
        probe(edges[i]);
}

static moor_label any_label(void)
{
    moor_label label = {(int32_t)test_random(&m.seed), (uint32_t)test_random(&m.seed),
                        (void *)test_random(&m.seed), ""};
    memset(label.name, 'a' + (int)below(26), below(MOOR_NAME_SIZE));
    return label;
}

static void admit(entry *e, moor_info info, entry *parent)
{
    info.sequence = m.sequences[m.made++] = info_of(info.base).sequence;
    info.depth = parent != NULL ? parent->info.depth + 1 : 0;
    met.deepest = mr_max(met.deepest, info.depth);
    *e = (entry){info, parent, 0};
}

/* Sizes cluster where the index or the zone changes. */
static size_t block_size(void)
{
    static const size_t edges[] = {256,          512,          16 * MR_KIB, 64 * MR_KIB,
                                   128 * MR_KIB, 512 * MR_KIB, 4 * MR_MIB};
    static const ptrdiff_t nudges[] = {-255, -256, -1, 0, 1, 256};
    if (below(3) == 0)
        return any_size(&m.seed, 25);
    return mr_max(1, edges[below(MR_COUNT(edges))] + (size_t)nudges[below(MR_COUNT(nudges))]);
}

static void add_block(entry *e)
{
    home *h = &m.homes[below(MOST_POOLS)];
    size_t size = h->parent != NULL ? 1 + block_size() % (h->parent->info.size / 2) : block_size();
    size_t lane = below(2);
    void *base = NULL;
    if (h->pool == NULL)
        return;
    moor_status status = moor_alloc(h->pool, size, m.streams[h->device][lane], &base);
    if (status == MOOR_ERR_OUT_OF_MEMORY && h->parent != NULL)
        return;
    assert_ok(status);
    assert_ptr_equal(innermost(base), h->parent);
    admit(e,
          (moor_info){.base = base,
                      .size = size,
                      .rounded = mr_align_up(size, 256),
                      .kind = h->kind,
                      .device = h->device,
                      .pool = h->pool},
          h->parent);
    assert_true(e->info.sequence > h->last_sequence[lane]);
    h->last_sequence[lane] = e->info.sequence;
}

static void add_foreign(entry *e)
{
    moor_foreign range = {sizeof range,          ELSEWHERE + below(FOREIGN_SPAN),
                          any_size(&m.seed, 17), (moor_kind)below(3),
                          (int)below(2),         any_label()};
    const entry *near = &m.entries[below(MOST)];
    /* Right after another, or on its last byte. */
    if (near->info.size != 0 && near->info.pool == NULL)
        range.base = (char *)near->info.base + near->info.size - below(2);
    bool overlaps = false;
    for (const entry *other = m.entries; other < m.entries + MOST; other++)
        overlaps |= (uintptr_t)other->info.base < (uintptr_t)range.base + range.size &&
                    (uintptr_t)range.base < (uintptr_t)other->info.base + other->info.size;
    assert_status(moor_track(ctx, &range), overlaps ? MOOR_ERR_OVERLAP : MOOR_OK);
    met.overlaps += overlaps;
    if (!overlaps)
        admit(e,
              (moor_info){.base = range.base,
                          .size = range.size,
                          .rounded = range.size,
                          .kind = range.kind,
                          .device = range.device,
                          .label = range.label},
              NULL);
}

static void remove_entry(entry *e)
{
    moor_info was = e->info;
    char *at = (char *)was.base + (was.pool != NULL ? 0 : below(was.size));
    if (innermost(at) != e)
        return;
    moor_status status = was.pool != NULL ? moor_free(ctx, at, m.streams[was.device][below(2)])
                                          : moor_untrack(ctx, at);
    assert_status(status, e->pools_inside != 0 ? MOOR_ERR_BUSY : MOOR_OK);
    if (e->pools_inside == 0)
        *e = (entry){0};
    probe_edges(was);
}

static void relabel(const entry *near)
{
    char *at = (char *)near->info.base + below(near->info.size);
    moor_label *known = &innermost(at)->info.label;
    moor_label label = any_label();
    uint64_t fields = below(MOOR_LABEL_ALL + 1);
    assert_ok(moor_annotate(ctx, at, &label, fields));
    known->id = fields & MOOR_LABEL_ID ? label.id : known->id;
    known->flags = fields & MOOR_LABEL_FLAGS ? label.flags : known->flags;
    known->pointer = fields & MOOR_LABEL_POINTER ? label.pointer : known->pointer;
    if (fields & MOOR_LABEL_NAME)
        memcpy(known->name, label.name, sizeof label.name);
    probe(at);
}

static void nest(home *h, entry *e)
{
    if (e->pools_inside != 0 || e->info.size < 4096 || e->info.depth > 4)
        return;
    size_t lead = below(2) * below(1024);
    *h = (home){.kind = e->info.kind, .device = e->info.device, .parent = e};
    h->pool = pool_with((moor_pool_options){.kind = h->kind,
                                            .device = h->device,
                                            .base = (char *)e->info.base + lead,
                                            .size = e->info.size - lead - below(2) * below(1024)});
    e->pools_inside++;
    met.pools_in_foreign += e->info.pool == NULL;
}

static void unnest(home *h)
{
    bool busy = false;
    for (const entry *e = m.entries; e < m.entries + MOST; e++)
        busy |= e->info.pool == h->pool && e->pools_inside != 0;
    assert_status(moor_pool_destroy(h->pool, MOOR_DESTROY_FORCE), busy ? MOOR_ERR_BUSY : MOOR_OK);
    if (busy)
        return;
    for (entry *e = m.entries; e < m.entries + MOST; e++) {
        if (e->info.pool == h->pool)
            *e = (entry){0};
    }
    h->parent->pools_inside--;
    probe_edges(h->parent->info);
    *h = (home){0};
}

static int by_walk_order(const void *left, const void *right)
{
    const moor_info *a = &((const entry *)left)->info;
    const moor_info *b = &((const entry *)right)->info;
    if (a->base != b->base)
        return (uintptr_t)a->base < (uintptr_t)b->base ? -1 : 1;
    return (int)a->depth - (int)b->depth;
}

static int visit_next(void *user, const moor_info *info)
{
    const entry **next = user;
    assert_describes(info, (*next)++, info->base);
    return 0;
}

static void compare_all(void)
{
    static entry sorted[MOST + 1];
    size_t count = 0;
    size_t bytes[2][3] = {{0}};
    for (const entry *e = m.entries; e < m.entries + MOST; e++) {
        if (e->info.size == 0)
            continue;
        sorted[count++] = *e;
        bytes[e->info.device][e->info.pool == NULL ? 2 : e->info.kind != MOOR_DEVICE] +=
            e->info.size;
        probe_edges(e->info);
    }
    qsort(sorted, count, sizeof *sorted, by_walk_order);
    sorted[count] = (entry){0};
    const entry *next = sorted;
    assert_ok(moor_walk(ctx, visit_next, &next));
    assert_int_equal(next - sorted, count);
    for (int device = 0; device < 2; device++) {
        moor_usage usage = MOOR_USAGE_INIT;
        assert_ok(moor_device_usage(ctx, device, &usage));
        assert_int_equal(usage.device, bytes[device][0]);
        assert_int_equal(usage.host, bytes[device][1]);
        assert_int_equal(usage.foreign, bytes[device][2]);
    }
}

static void step(void)
{
    entry *e = &m.entries[below(MOST)];
    home *h = &m.homes[below(MOST_POOLS)];
    size_t choice = below(16);
    if (e->info.size == 0 && choice < 4)
        add_foreign(e);
    else if (e->info.size == 0)
        add_block(e);
    else if (choice < 8)
        remove_entry(e);
    else if (choice < 11)
        relabel(e);
    else if (h->pool == NULL)
        nest(h, e);
    else if (choice == 11 && h->parent != NULL)
        unnest(h);
    else if (choice == 11)
        assert_ok(moor_pool_trim(h->pool, 0));
    if (e->info.size != 0)
        probe_edges(e->info);
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void run(uint64_t seed)
{
    /* The region on GiB boundaries is found another way than the rest. */
    const moor_pool_options tops[TOP_POOLS] = {
        {.policy = MOOR_POLICY_PAGED},
        {.policy = MOOR_POLICY_PAGED, .device = 1},
        {.policy = MOOR_POLICY_SEGMENTED},
        {.size = MR_GIB, .device = 1},
        {.size = MR_GIB, .base = ELSEWHERE + MR_GIB},
        {.kind = MOOR_PINNED, .device = 1},
        {.kind = MOOR_HOST},
    };
    scene_open(&(mr_sim_options){.seed = seed}, NULL);
    memset(&m, 0, sizeof m);
    m.seed = seed;
    for (int device = 0; device < 2; device++)
        m.streams[device][1] = new_stream(device);
    for (size_t i = 0; i < TOP_POOLS; i++)
        m.homes[i] = (home){pool_with(tops[i]), .kind = tops[i].kind, .device = tops[i].device};
    for (int i = 1; i <= STEPS; i++) {
        step();
        if (i % 500 == 0)
            compare_all();
    }
    qsort(m.sequences, m.made, sizeof *m.sequences, by_value);
    for (size_t i = 0; i < m.made; i++)
        assert_true(m.sequences[i] > (i == 0 ? 0 : m.sequences[i - 1]));
}

TEST(random_programs_match_the_model)
{
    for (uint64_t seed = 1; seed <= 6; seed++)
        run(seed);
    assert_true(met.deepest >= 2 && met.overlaps != 0 && met.pools_in_foreign != 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENE(random_programs_match_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
