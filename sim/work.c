/* Queues, the work queued on them, and the scheduler that runs it.
 *
 * Work runs at random in a busy model too, which keeps queues short; there the host just never
 * learns of it without waiting. Only bytes move as late as they can there, so that a buffer reused
 * too early shows under every seed. */
#include "sim/model.h"

#include <stdlib.h>

/* Work advances in one call out of this many. */
#define LAZINESS 8

typedef struct mr_sim_meeting {
    uint64_t key;
    mr_sim_point halves[2]; /* the second is blank until its half arrives */
    unsigned refs;          /* halves queued and not yet run */
    bool met;
    struct mr_sim_meeting *next_lonely;
} meeting;

typedef struct mr_sim_work {
    struct mr_sim_work *next;
    enum {
        ACCESS,
        MOVE,
        WAIT,
        STALL,
        MEETING
    } kind;
    union {
        mr_sim_access access;
        mr_sim_move *move;
        mr_sim_clock awaited;
        meeting *meeting;
    };
} work;

/* ---- Queues ---- */

mr_sim_queue *mr_sim_queue_new(mr_sim *sim, int device)
{
    mr_sim_queue *queue = sim->spare_queues;
    if (queue != NULL) {
        sim->spare_queues = queue->next_spare;
    } else {
        queue = mr_sim_new(sim, sizeof *queue);
        if (queue == NULL)
            return NULL;
        queue->index = (uint32_t)sim->queues.count;
        if (!mr_sim_list_push(sim, &sim->queues, queue)) {
            free(queue);
            return NULL;
        }
    }
    queue->device = device;
    queue->id = ++sim->serial;
    queue->blocking = false;
    queue->ours = false;
    sim->devices[device].started = true;
    return queue;
}

static void recycle_if_seen(mr_sim *sim, mr_sim_queue *queue)
{
    if (queue->retiring && queue->seen == queue->queued) {
        queue->retiring = false;
        queue->next_spare = sim->spare_queues;
        sim->spare_queues = queue;
    }
}

void mr_sim_queue_retire(mr_sim *sim, mr_sim_queue *queue)
{
    queue->retiring = true;
    recycle_if_seen(sim, queue);
}

/* ---- Queueing ---- */

/* Leaves the item out of the queue's clock. */
static work *append(mr_sim *sim, mr_sim_queue *queue, work contents)
{
    work *item = mr_sim_new(sim, sizeof *item);
    if (item == NULL)
        return NULL;
    *item = contents;
    if (queue->head == NULL)
        queue->head = item;
    else
        queue->tail->next = item;
    queue->tail = item;
    sim->backlog++;
    queue->queued++;
    return item;
}

static work *push(mr_sim *sim, mr_sim_queue *queue, work contents)
{
    work *item = append(sim, queue, contents);
    mr_sim_clock_add(sim, &queue->clock, (mr_sim_point){queue, queue->queued});
    return item;
}

void mr_sim_enqueue_move(mr_sim *sim, mr_sim_queue *queue, const mr_sim_move *move)
{
    mr_sim_move *own = mr_sim_move_new(sim, move);
    if (own == NULL)
        return;
    if (append(sim, queue, (work){.kind = MOVE, .move = own}) == NULL) {
        mr_sim_move_free(sim, own);
        return;
    }
    /* It is judged before the clock covers it, so that its transfers can race with each other. */
    if (!mr_sim_move_queued(sim, queue, own))
        own->count = 0;
    mr_sim_clock_add(sim, &queue->clock, (mr_sim_point){queue, queue->queued});
}

void mr_sim_cancel_last_move(mr_sim_queue *queue)
{
    if (queue->head != NULL && queue->tail->kind == MOVE)
        queue->tail->move->count = 0;
}

void mr_sim_enqueue_access(mr_sim *sim, mr_sim_queue *queue, const mr_sim_access *access)
{
    work *item = push(sim, queue, (work){.kind = ACCESS, .access = *access});
    /* One mistake counts once: a kernel that has faulted does not go on to find wrong tags. */
    if (item != NULL && !mr_sim_access_queued(sim, queue, access))
        item->access.size = 0;
}

void mr_sim_enqueue_wait(mr_sim *sim, mr_sim_queue *queue, const mr_sim_clock *clock)
{
    if (mr_sim_clock_lacks(&queue->clock, clock) == NULL)
        return;
    work *item = push(sim, queue, (work){.kind = WAIT, .awaited = {0}});
    if (item == NULL)
        return;
    for (uint32_t i = 0; i < clock->count; i++) {
        if (!mr_sim_clock_covers(&queue->clock, clock->points[i]))
            mr_sim_clock_add(sim, &item->awaited, clock->points[i]);
    }
    mr_sim_clock_join(sim, &queue->clock, &item->awaited);
}

void mr_sim_enqueue_stall(mr_sim *sim, mr_sim_queue *queue)
{
    (void)push(sim, queue, (work){.kind = STALL});
}

void mr_sim_enqueue_meeting(mr_sim *sim, mr_sim_queue *queue, uint64_t key)
{
    meeting **link = &sim->lonely;
    while (*link != NULL && (*link)->key != key)
        link = &(*link)->next_lonely;
    bool second = *link != NULL;
    meeting *both = second ? *link : mr_sim_new(sim, sizeof *both);
    if (both == NULL)
        return;
    if (push(sim, queue, (work){.kind = MEETING, .meeting = both}) == NULL) {
        if (!second)
            free(both);
        return;
    }
    both->key = key;
    both->halves[second] = (mr_sim_point){queue, queue->queued};
    both->refs++;
    *link = second ? both->next_lonely : both;
}

/* ---- Running ---- */

static void pop(mr_sim *sim, mr_sim_queue *queue)
{
    work *item = queue->head;
    queue->head = item->next;
    queue->ran++;
    sim->backlog--;
    if (item->kind == MOVE)
        mr_sim_move_free(sim, item->move);
    if (item->kind == WAIT)
        mr_sim_clock_free(&item->awaited);
    if (item->kind == MEETING && --item->meeting->refs == 0)
        free(item->meeting);
    free(item);
}

static bool run_to(mr_sim *sim, mr_sim_point point);

static bool run_all(mr_sim *sim, const mr_sim_clock *clock)
{
    for (uint32_t i = 0; i < clock->count; i++) {
        if (!run_to(sim, clock->points[i]))
            return false;
    }
    return true;
}

static bool meet(mr_sim *sim, const mr_sim_queue *queue, meeting *both)
{
    if (!both->met && both->halves[1].queue != NULL) {
        mr_sim_point other = both->halves[both->halves[0].queue == queue];
        other.tick--;
        both->met = run_to(sim, other);
    }
    return both->met;
}

/* Runs the queue's first item and all it waits for, unless a stall holds that up. */
static bool run_head(mr_sim *sim, mr_sim_queue *queue)
{
    work *item = queue->head;
    switch (item->kind) {
    case ACCESS:
        mr_sim_access_runs(sim, queue, &item->access);
        return true;
    case MOVE:
        if (sim->unhurried && sim->options.busy)
            return false;
        mr_sim_move_runs(sim, queue, item->move);
        return true;
    case WAIT:
        return run_all(sim, &item->awaited);
    case STALL:
        return queue->ran < queue->resumed;
    case MEETING:
        return meet(sim, queue, item->meeting);
    }
    return false;
}

/* A queue is on the call stack at most once, which bounds the recursion. */
static bool run_to(mr_sim *sim, mr_sim_point point)
{
    mr_sim_queue *queue = point.queue;
    if (queue->ran >= point.tick)
        return true;
    if (queue->running) {
        mr_sim_flag(sim, MR_SIM_DEADLOCK, "a cycle of waits runs through stream %" PRIu64,
                    queue->id);
        /* Breaking the cycle lets the program reach its verdict. */
        return true;
    }
    queue->running = true;
    while (queue->ran < point.tick && run_head(sim, queue))
        pop(sim, queue);
    queue->running = false;
    return queue->ran >= point.tick;
}

static uint64_t random_below(mr_sim *sim, uint64_t bound)
{
    uint64_t z = sim->random += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return (z ^ z >> 31) % bound;
}

void mr_sim_pass_time(mr_sim *sim)
{
    if (sim->backlog == 0 || random_below(sim, LAZINESS) != 0)
        return;
    size_t index = random_below(sim, sim->queues.count);
    mr_sim_queue *queue = sim->queues.items[index];
    while (queue->head == NULL)
        queue = sim->queues.items[++index % sim->queues.count];
    /* Half the time the queue catches up, so that a stream in constant use is sometimes idle. */
    uint64_t behind = queue->queued - queue->ran;
    uint64_t steps = mr_min(behind, 1 + random_below(sim, 2 * behind));
    sim->unhurried = true;
    (void)run_to(sim, (mr_sim_point){queue, queue->ran + steps});
    sim->unhurried = false;
}

bool mr_sim_hurry(mr_sim *sim, const mr_sim_clock *clock)
{
    return run_all(sim, clock);
}

/* ---- What the host knows ---- */

static void observe(mr_sim *sim, const mr_sim_clock *clock)
{
    for (uint32_t i = 0; i < clock->count; i++) {
        mr_sim_point point = clock->points[i];
        if (!mr_sim_point_seen(point)) {
            point.queue->seen = point.tick;
            recycle_if_seen(sim, point.queue);
        }
    }
}

bool mr_sim_poll(mr_sim *sim, const mr_sim_clock *clock)
{
    for (uint32_t i = 0; i < clock->count; i++) {
        mr_sim_point point = clock->points[i];
        if (point.tick > (sim->options.busy ? point.queue->seen : point.queue->ran))
            return false;
    }
    observe(sim, clock);
    return true;
}

bool mr_sim_await(mr_sim *sim, const mr_sim_clock *clock)
{
    if (!run_all(sim, clock))
        return false;
    observe(sim, clock);
    return true;
}

void mr_sim_work_destroy(mr_sim *sim)
{
    for (size_t i = 0; i < sim->queues.count; i++) {
        mr_sim_queue *queue = sim->queues.items[i];
        while (queue->head != NULL)
            pop(sim, queue);
        mr_sim_clock_free(&queue->clock);
        free(queue);
    }
    free(sim->queues.items);
}
