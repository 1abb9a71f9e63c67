/* Captures and the graphs they become.
 *
 * Each stream that takes part is a branch. A launch replays the captured steps on one queue a
 * branch, so branches that the capture left unordered race as they would on a device. */
#include "sim/model.h"
#include "sim/stand_in.h"

#include <stdlib.h>

#define MAX_BRANCHES 64

typedef struct step {
    uint32_t branch;
    uint32_t awaited; /* a branch, if this is a wait */
    bool is_wait;
    mr_sim_access access;
    mr_sim_move *move; /* instead of the access, unless NULL */
} step;

typedef struct watcher {
    void (*gone)(void *);
    void *user;
} watcher;

struct mr_sim_graph {
    mr_sim_graph *next;
    uint64_t id;
    bool ruined;
    uint32_t branches; /* the first is the origin */
    /* The capturing streams; once the capture has ended, the graph's own queues. */
    mr_sim_queue *queues[MAX_BRANCHES];
    /* Bit b of entry a: branch a has waited for all the work so far on branch b. */
    uint64_t follows[MAX_BRANCHES];
    mr_sim_list steps;
    mr_sim_list watchers;
    mr_sim_clock last_launch;
};

static void move(mr_sim_graph *graph, mr_sim_graph **from, mr_sim_graph **to)
{
    while (*from != graph)
        from = &(*from)->next;
    *from = graph->next;
    graph->next = *to;
    *to = graph;
}

/* ---- Ruin ---- */

static moor_status ruin(mr_sim *sim, mr_sim_graph *capture, const char *call)
{
    capture->ruined = true;
    return mr_sim_refuse(sim, MR_SIM_CAPTURE, "%s ruined a graph capture", call);
}

static moor_status still_sound(const mr_sim_graph *capture)
{
    return capture->ruined ? mr_fail(MOOR_ERR_DRIVER, "sim: the capture was ruined") : MOOR_OK;
}

static bool has_branch(const mr_sim_graph *capture, int device, bool only_blocking)
{
    for (uint32_t i = 0; i < capture->branches; i++) {
        const mr_sim_queue *queue = capture->queues[i];
        if (queue->device == device && (queue->blocking || !only_blocking))
            return true;
    }
    return false;
}

mr_sim_graph *mr_sim_capture_near(mr_sim *sim, const mr_sim_queue *queue)
{
    if (queue != sim->devices[queue->device].legacy)
        return queue->capture;
    mr_sim_graph *capture = sim->captures;
    while (capture != NULL && !has_branch(capture, queue->device, true))
        capture = capture->next;
    return capture;
}

moor_status mr_sim_disturb_queue(mr_sim *sim, const mr_sim_queue *queue, const char *call)
{
    mr_sim_graph *capture = mr_sim_capture_near(sim, queue);
    return capture != NULL ? ruin(sim, capture, call) : MOOR_OK;
}

moor_status mr_sim_disturb_device(mr_sim *sim, int device, const char *call)
{
    moor_status status = MOOR_OK;
    for (mr_sim_graph *capture = sim->captures; capture != NULL; capture = capture->next) {
        if (device == MR_SIM_ALL_DEVICES || has_branch(capture, device, false))
            status = ruin(sim, capture, call);
    }
    return status;
}

bool mr_sim_captures_on(mr_sim *sim, int device)
{
    bool found = false;
    mr_sim_lock(sim);
    for (const mr_sim_graph *capture = sim->captures; capture != NULL; capture = capture->next)
        found |= has_branch(capture, device, false);
    mr_sim_unlock(sim);
    return found;
}

/* ---- Capturing ---- */

uint64_t mr_sim_capture_id(const mr_sim_graph *capture)
{
    return capture->id;
}

bool mr_sim_capture_ruined(const mr_sim_graph *capture)
{
    return capture->ruined;
}

static void add_branch(mr_sim_graph *capture, mr_sim_queue *queue)
{
    queue->capture = capture;
    queue->branch = capture->branches++;
    capture->queues[queue->branch] = queue;
    capture->follows[queue->branch] = (uint64_t)1 << queue->branch;
}

static moor_status add_step(mr_sim *sim, mr_sim_graph *capture, step contents)
{
    MR_TRY(still_sound(capture));
    step *fresh = mr_sim_new(sim, sizeof *fresh);
    if (fresh == NULL || !mr_sim_list_push(sim, &capture->steps, fresh)) {
        free(fresh);
        return mr_sim_no_memory();
    }
    *fresh = contents;
    return MOOR_OK;
}

moor_status mr_sim_capture_open(mr_sim *sim, mr_sim_queue *queue)
{
    if (queue == sim->devices[queue->device].legacy || queue->capture != NULL)
        return mr_sim_refuse(sim, MR_SIM_RULE, "capture_begin on a legacy or capturing stream");
    mr_sim_graph *capture = mr_sim_new(sim, sizeof *capture);
    if (capture == NULL)
        return mr_sim_no_memory();
    capture->id = ++sim->serial;
    capture->next = sim->captures;
    sim->captures = capture;
    add_branch(capture, queue);
    return MOOR_OK;
}

static moor_status add_work(mr_sim *sim, const mr_sim_queue *queue, step contents)
{
    mr_sim_graph *capture = queue->capture;
    for (uint32_t i = 0; i < capture->branches; i++) {
        if (i != queue->branch)
            capture->follows[i] &= ~((uint64_t)1 << queue->branch);
    }
    contents.branch = queue->branch;
    return add_step(sim, capture, contents);
}

moor_status mr_sim_capture_access(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access)
{
    return add_work(sim, queue, (step){.access = *access});
}

moor_status mr_sim_capture_move(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move)
{
    mr_sim_move *own = mr_sim_move_new(sim, move);
    if (own == NULL)
        return mr_sim_no_memory();
    moor_status status = add_work(sim, queue, (step){.move = own});
    if (status != MOOR_OK)
        mr_sim_move_free(sim, own);
    return status;
}

moor_status mr_sim_capture_wait(mr_sim *sim, mr_sim_queue *queue, mr_sim_queue *other)
{
    mr_sim_graph *capture = other->capture;
    if (capture == NULL || (queue->capture != NULL && queue->capture != capture))
        return ruin(sim, queue->capture, "a wait for work outside the capture");
    if (queue->capture == NULL) {
        if (queue == sim->devices[queue->device].legacy)
            return ruin(sim, capture, "a wait by the legacy stream");
        if (capture->branches == MAX_BRANCHES)
            return mr_fail(MOOR_ERR_UNSUPPORTED, "sim: a capture has at most %d streams",
                           MAX_BRANCHES);
        add_branch(capture, queue);
    }
    capture->follows[queue->branch] |= capture->follows[other->branch];
    return add_step(sim, capture,
                    (step){.branch = queue->branch, .awaited = other->branch, .is_wait = true});
}

moor_status mr_sim_capture_watch(mr_sim *sim, mr_sim_queue *queue, void (*gone)(void *), void *user)
{
    if (queue->capture == NULL)
        return mr_fail(MOOR_ERR_INVALID, "sim: watch_graph on a stream that is not capturing");
    MR_TRY(still_sound(queue->capture));
    watcher *fresh = mr_sim_new(sim, sizeof *fresh);
    if (fresh == NULL || !mr_sim_list_push(sim, &queue->capture->watchers, fresh)) {
        free(fresh);
        return mr_sim_no_memory();
    }
    *fresh = (watcher){gone, user};
    return MOOR_OK;
}

moor_status mr_sim_capture_close(mr_sim *sim, mr_sim_queue *queue, mr_sim_graph **graph)
{
    mr_sim_graph *capture = queue->capture;
    if (capture == NULL || queue->branch != 0)
        return mr_sim_refuse(sim, MR_SIM_RULE, "capture_end on a stream that began no capture");
    moor_status status = still_sound(capture);
    if (status == MOOR_OK &&
        (uint32_t)__builtin_popcountll(capture->follows[0]) < capture->branches)
        status = ruin(sim, capture, "capture_end with work not joined");
    for (uint32_t i = 0; i < capture->branches; i++) {
        capture->queues[i]->capture = NULL;
        capture->queues[i] = mr_sim_queue_new(sim, capture->queues[i]->device);
        if (capture->queues[i] == NULL)
            status = mr_sim_no_memory();
    }
    move(capture, &sim->captures, &sim->graphs);
    if (status == MOOR_OK)
        *graph = capture;
    else
        mr_sim_graph_drop(sim, capture);
    return status;
}

/* ---- Graphs ---- */

void mr_sim_graph_run(mr_sim *sim, mr_sim_graph *graph, mr_sim_queue *queue)
{
    /* Every branch forks from the origin and ends there, so launches never overlap. */
    mr_sim_queue *origin = graph->queues[0];
    mr_sim_enqueue_wait(sim, origin, &queue->clock);
    for (size_t i = 0; i < graph->steps.count; i++) {
        const step *next = graph->steps.items[i];
        if (next->is_wait)
            mr_sim_enqueue_wait(sim, graph->queues[next->branch],
                                &graph->queues[next->awaited]->clock);
        else if (next->move != NULL)
            mr_sim_enqueue_move(sim, graph->queues[next->branch], next->move);
        else
            mr_sim_enqueue_access(sim, graph->queues[next->branch], &next->access);
    }
    for (uint32_t i = 1; i < graph->branches; i++)
        mr_sim_enqueue_wait(sim, origin, &graph->queues[i]->clock);
    mr_sim_enqueue_wait(sim, queue, &origin->clock);
    mr_sim_clock_join(sim, &graph->last_launch, &origin->clock);
}

void mr_sim_graph_drop(mr_sim *sim, mr_sim_graph *graph)
{
    const mr_sim_graph *live = sim->graphs;
    while (live != NULL && live != graph)
        live = live->next;
    if (live == NULL) {
        mr_sim_flag(sim, MR_SIM_DEAD_HANDLE, "graph_destroy of what is no live graph");
        return;
    }
    for (uint32_t i = 0; i < graph->branches; i++) {
        if (graph->queues[i] != NULL)
            mr_sim_queue_retire(sim, graph->queues[i]);
    }
    move(graph, &sim->graphs, &sim->dying);
}

mr_sim_graph *mr_sim_graphs_reap(mr_sim *sim)
{
    mr_sim_graph *list = NULL;
    for (mr_sim_graph **link = &sim->dying; *link != NULL;) {
        /* Only a watcher can tell the host anything, so an unwatched graph is not polled. */
        if ((*link)->watchers.count == 0 || mr_sim_poll(sim, &(*link)->last_launch))
            move(*link, link, &list);
        else
            link = &(*link)->next;
    }
    return list;
}

mr_sim_graph *mr_sim_graphs_take_all(mr_sim *sim)
{
    mr_sim_graph **sources[] = {&sim->captures, &sim->graphs, &sim->dying};
    mr_sim_graph *list = NULL;
    for (size_t i = 0; i < MR_COUNT(sources); i++) {
        while (*sources[i] != NULL)
            move(*sources[i], sources[i], &list);
    }
    return list;
}

static void free_items(mr_sim_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
}

void mr_sim_graphs_finish(mr_sim_graph *list)
{
    while (list != NULL) {
        mr_sim_graph *graph = list;
        list = graph->next;
        for (size_t i = 0; i < graph->watchers.count; i++) {
            const watcher *told = graph->watchers.items[i];
            told->gone(told->user);
        }
        for (size_t i = 0; i < graph->steps.count; i++) {
            const step *done = graph->steps.items[i];
            if (done->move != NULL)
                mr_sim_move_free(NULL, done->move);
        }
        free_items(&graph->watchers);
        free_items(&graph->steps);
        mr_sim_clock_free(&graph->last_launch);
        free(graph);
    }
}
