/* A B+tree under one sequence counter.
 *
 * - Every node is a sorted array of entries. In an inner node an entry's key is exactly the least
 *   key below it, so a floor search never has to step sideways.
 * - Every node but the root is at least half full, so memory follows the peak number of keys.
 * - A node that leaves the tree goes to the spare list and may come back at any level. A reader
 *   therefore checks the counter before it follows a pointer: what passed that check is a node,
 *   and a descent is never deeper than the tree was. Whatever it reads there may be torn, but
 *   `count` is always within the arrays, and the next check throws the result away.
 */
#include "track/range_map.h"

#include "base/meta.h"
#include "base/util.h"

#include <assert.h>
#include <sched.h>

enum {
    FULL = 15,
    HALF = FULL / 2,
    MAX_HEIGHT = 24, /* HALF to this power exceeds the number of addresses */
    SPINS_BEFORE_YIELD = 64
};

/* A search reads the first two cache lines and one slot. */
typedef struct mr_map_node {
    uint32_t count;
    uint32_t level;       /* 0: the slots are values; otherwise they are nodes one level down */
    uintptr_t keys[FULL]; /* UINTPTR_MAX from `count` on */
    void *slots[FULL];
    struct mr_map_node *next_spare; /* the writer's alone */
} node;

static_assert(sizeof(node) == (size_t)4 * MR_CACHE_LINE, "a node fills its cache lines");

/* The nodes from the leaf (0) up to the root, and the entry followed in each inner one. */
typedef struct path {
    node *nodes[MAX_HEIGHT];
    unsigned entries[MAX_HEIGHT];
    unsigned height;
} path;

MR_INLINE size_t rank_among_three(const uintptr_t *keys, size_t stride, uintptr_t key)
{
    return (size_t)(MR_LOAD(keys[0]) <= key) + (MR_LOAD(keys[stride]) <= key) +
           (MR_LOAD(keys[2 * stride]) <= key);
}

/* How many keys are at most `key`: first which quarter, then where in it, with no branch to miss.
 */
MR_INLINE unsigned rank(const node *at, uintptr_t key)
{
    if (MR_UNLIKELY(key == UINTPTR_MAX))
        return MR_LOAD(at->count);
    size_t below = 4 * rank_among_three(at->keys + 3, 4, key);
    return (unsigned)(below + rank_among_three(at->keys + below, 1, key));
}

/* ---- Readers ---- */

MR_INLINE bool unchanged(const mr_range_map *map, uint64_t version)
{
    return MR_LOAD(map->version) == version;
}

MR_INLINE bool try_floor(const mr_range_map *map, uint64_t version, uintptr_t key, void **value)
{
    void *slot = MR_LOAD(map->root);
    for (bool inner = true; inner && slot != NULL;) {
        if (!unchanged(map, version))
            return false;
        const node *at = slot;
        __builtin_prefetch(&at->slots[0]);
        __builtin_prefetch(&at->slots[FULL - 1]);
        unsigned below = rank(at, key);
        inner = MR_LOAD(at->level) != 0;
        slot = below != 0 ? MR_LOAD(at->slots[below - 1]) : NULL;
    }
    *value = slot;
    return unchanged(map, version);
}

/* Lowers `least` to the least key that is at least `key`, and clears `none`, if there is one. */
static bool try_ceiling_key(const mr_range_map *map, uint64_t version, uintptr_t key,
                            uintptr_t *least, bool *none)
{
    const node *at = MR_LOAD(map->root);
    while (at != NULL) {
        if (!unchanged(map, version))
            return false;
        unsigned smaller = key != 0 ? rank(at, key - 1) : 0;
        if (smaller < MR_LOAD(at->count)) {
            *least = MR_LOAD(at->keys[smaller]);
            *none = false;
        }
        at = smaller != 0 && MR_LOAD(at->level) != 0 ? MR_LOAD(at->slots[smaller - 1]) : NULL;
    }
    return unchanged(map, version);
}

/* The writer may have lost its core, perhaps to this very thread. */
static MR_NOINLINE void back_off(unsigned attempts)
{
    if (attempts >= SPINS_BEFORE_YIELD)
        (void)sched_yield();
}

void *mr_range_map_floor(const mr_range_map *map, uintptr_t key)
{
    for (unsigned attempts = 0;; back_off(++attempts)) {
        uint64_t version = MR_LOAD(map->version);
        void *value;
        if (MR_LIKELY(version % 2 == 0 && try_floor(map, version, key, &value)))
            return value;
    }
}

void *mr_range_map_next(const mr_range_map *map, uintptr_t *key)
{
    for (unsigned attempts = 0;; back_off(++attempts)) {
        uint64_t version = MR_LOAD(map->version);
        uintptr_t least = 0;
        bool none = true;
        void *value = NULL;
        if (version % 2 == 0 && try_ceiling_key(map, version, *key, &least, &none) &&
            (none || try_floor(map, version, least, &value))) {
            *key = least;
            return value;
        }
    }
}

void *mr_range_map_ceiling(const mr_range_map *map, uintptr_t key)
{
    return mr_range_map_next(map, &key);
}

/* ---- Nodes. The writer reads plainly, since nobody else stores. ---- */

static void put_spare(mr_range_map *map, node *spare)
{
    spare->next_spare = map->spare;
    map->spare = spare;
}

static moor_status stock_spares(mr_range_map *map, unsigned wanted)
{
    for (const node *spare = map->spare; spare != NULL && wanted != 0; spare = spare->next_spare)
        wanted--;
    for (; wanted != 0; wanted--) {
        node *fresh = mr_meta_alloc(sizeof *fresh);
        if (fresh == NULL)
            return MOOR_ERR_OUT_OF_MEMORY;
        put_spare(map, fresh);
    }
    return MOOR_OK;
}

static void truncate_node(node *at, unsigned count)
{
    MR_STORE(at->count, count);
    for (unsigned i = count; i < FULL; i++)
        MR_STORE(at->keys[i], UINTPTR_MAX);
}

static node *take_spare(mr_range_map *map, unsigned level)
{
    node *taken = map->spare;
    assert(taken != NULL);
    map->spare = taken->next_spare;
    truncate_node(taken, 0);
    MR_STORE(taken->level, level);
    return taken;
}

static void set_entry(node *at, unsigned index, uintptr_t key, void *slot)
{
    MR_STORE(at->keys[index], key);
    MR_STORE(at->slots[index], slot);
}

static void add_entry(node *at, unsigned index, uintptr_t key, void *slot)
{
    for (unsigned i = at->count; i > index; i--)
        set_entry(at, i, at->keys[i - 1], at->slots[i - 1]);
    set_entry(at, index, key, slot);
    MR_STORE(at->count, at->count + 1);
}

static void drop_entry(node *at, unsigned index)
{
    for (unsigned i = index + 1; i < at->count; i++)
        set_entry(at, i - 1, at->keys[i], at->slots[i]);
    truncate_node(at, at->count - 1);
}

/* Appends the entries of `from`, starting at `first`, to `to`. */
static void move_tail(node *from, unsigned first, node *to)
{
    for (unsigned i = first; i < from->count; i++)
        add_entry(to, to->count, from->keys[i], from->slots[i]);
    truncate_node(from, first);
}

/* ---- The writer ---- */

static void find_path(const mr_range_map *map, uintptr_t key, path *found)
{
    node *at = map->root;
    found->height = at != NULL ? at->level + 1 : 0;
    for (unsigned level = found->height; level-- > 0;) {
        unsigned below = rank(at, key);
        found->nodes[level] = at;
        found->entries[level] = below != 0 ? below - 1 : 0;
        at = at->slots[found->entries[level]];
    }
}

/* Returns the new right half if the node had to split. */
static node *add_or_split(mr_range_map *map, node *at, uintptr_t key, void *slot)
{
    node *right = NULL;
    if (at->count == FULL) {
        right = take_spare(map, at->level);
        move_tail(at, FULL - HALF, right);
        if (key > right->keys[0])
            at = right;
    }
    add_entry(at, rank(at, key), key, slot);
    return right;
}

moor_status mr_range_map_insert(mr_range_map *map, uintptr_t key, void *value)
{
    path way;
    find_path(map, key, &way);
    unsigned splits = 0;
    while (splits < way.height && way.nodes[splits]->count == FULL)
        splits++;
    moor_status status = stock_spares(map, splits + (splits == way.height));
    if (status != MOOR_OK)
        return status;

    MR_STORE(map->version, map->version + 1);
    for (unsigned level = 1; level < way.height; level++) {
        if (key < way.nodes[level]->keys[0])
            MR_STORE(way.nodes[level]->keys[0], key);
    }
    void *slot = value;
    for (unsigned level = 0; level < way.height && slot != NULL; level++) {
        node *right = add_or_split(map, way.nodes[level], key, slot);
        slot = right;
        if (right != NULL)
            key = right->keys[0];
    }
    if (slot != NULL) {
        node *root = take_spare(map, way.height);
        if (map->root != NULL)
            add_entry(root, 0, map->root->keys[0], map->root);
        add_entry(root, root->count, key, slot);
        MR_STORE(map->root, root);
    }
    MR_STORE(map->version, map->version + 1);
    return MOOR_OK;
}

/* Children `index` and `index + 1` of `parent` include one that is an entry short of half full. */
static void refill(mr_range_map *map, node *parent, unsigned index)
{
    node *left = parent->slots[index];
    node *right = parent->slots[index + 1];
    if (left->count + right->count < FULL) {
        move_tail(right, 0, left);
        drop_entry(parent, index + 1);
        put_spare(map, right);
        return;
    }
    if (left->count < right->count) {
        add_entry(left, left->count, right->keys[0], right->slots[0]);
        drop_entry(right, 0);
    } else {
        unsigned last = left->count - 1;
        add_entry(right, 0, left->keys[last], left->slots[last]);
        drop_entry(left, last);
    }
    MR_STORE(parent->keys[index + 1], right->keys[0]);
}

void mr_range_map_remove(mr_range_map *map, uintptr_t key)
{
    path way;
    find_path(map, key, &way);
    assert(way.height != 0 && way.nodes[0]->keys[way.entries[0]] == key);

    MR_STORE(map->version, map->version + 1);
    drop_entry(way.nodes[0], way.entries[0]);
    for (unsigned level = 1; level < way.height; level++) {
        const node *child = way.nodes[level - 1];
        unsigned entry = way.entries[level];
        MR_STORE(way.nodes[level]->keys[entry], child->keys[0]);
        if (child->count < HALF)
            refill(map, way.nodes[level], entry != 0 ? entry - 1 : 0);
    }
    node *root = map->root;
    if (root->level != 0 && root->count == 1) {
        MR_STORE(map->root, (node *)root->slots[0]);
        put_spare(map, root);
    } else if (root->count == 0) {
        MR_STORE(map->root, NULL);
        put_spare(map, root);
    }
    MR_STORE(map->version, map->version + 1);
}

void mr_range_map_destroy(mr_range_map *map)
{
    /* The spare list doubles as the stack of a walk; spares hold only stale slots. */
    for (node *spare = map->spare; spare != NULL; spare = spare->next_spare)
        spare->level = 0;
    if (map->root != NULL)
        put_spare(map, map->root);
    while (map->spare != NULL) {
        node *at = map->spare;
        map->spare = at->next_spare;
        for (unsigned i = 0; at->level != 0 && i < at->count; i++)
            put_spare(map, at->slots[i]);
        mr_meta_free(at);
    }
    *map = (mr_range_map){0};
}
