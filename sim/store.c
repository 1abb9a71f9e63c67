/* The model's own memory, lists and handle tables. It uses malloc, not the library's bookkeeping
 * allocator, which tests count and starve. */
#include "sim/model.h"

#include <stdlib.h>

struct mr_sim_slot {
    void *object; /* NULL while free */
    uint32_t generation;
    uint32_t next_spare;
};

/* A handle is a generation above a slot number. Like a driver's, it looks like an aligned pointer,
 * and it is never 0 or one of the default streams. */
#define SLOT_SHIFT 6
#define GENERATION_SHIFT 32
#define MAX_SLOTS ((1U << (GENERATION_SHIFT - SLOT_SHIFT)) - 1)

static void *noted(mr_sim *sim, void *pointer)
{
    if (pointer == NULL)
        mr_sim_flag(sim, MR_SIM_EXHAUSTED, "the model ran out of host memory");
    return pointer;
}

void *mr_sim_new(mr_sim *sim, size_t size)
{
    return noted(sim, calloc(1, size));
}

void *mr_sim_resize(mr_sim *sim, void *old, size_t size)
{
    return noted(sim, realloc(old, size));
}

bool mr_sim_list_push(mr_sim *sim, mr_sim_list *list, void *item)
{
    if (list->count == list->room) {
        size_t room = mr_max(8, 2 * list->room);
        void **items = mr_sim_resize(sim, list->items, room * sizeof *items);
        if (items == NULL)
            return false;
        list->items = items;
        list->room = room;
    }
    list->items[list->count++] = item;
    return true;
}

static uint64_t handle_of(const mr_sim_table *table, uint32_t index)
{
    return (uint64_t)(table->slots[index].generation + 1U) << GENERATION_SHIFT |
           (uint64_t)(index + 1) << SLOT_SHIFT;
}

static uint32_t index_of(uint64_t handle)
{
    return ((uint32_t)handle >> SLOT_SHIFT) - 1;
}

static bool add_slot(mr_sim *sim, mr_sim_table *table)
{
    if (table->count == MAX_SLOTS)
        return false;
    if (table->count == table->room) {
        uint32_t room = table->room == 0 ? 16 : 2 * table->room;
        struct mr_sim_slot *slots = mr_sim_resize(sim, table->slots, room * sizeof *slots);
        if (slots == NULL)
            return false;
        table->slots = slots;
        table->room = room;
    }
    table->slots[table->count++] = (struct mr_sim_slot){0};
    table->spare = table->count;
    return true;
}

uint64_t mr_sim_table_add(mr_sim *sim, mr_sim_table *table, void *object)
{
    if (table->spare == 0 && !add_slot(sim, table))
        return 0;
    uint32_t index = table->spare - 1;
    table->spare = table->slots[index].next_spare;
    table->slots[index].object = object;
    table->live++;
    return handle_of(table, index);
}

void *mr_sim_table_get(const mr_sim_table *table, uint64_t handle)
{
    uint32_t index = index_of(handle);
    if (index >= table->count || handle_of(table, index) != handle)
        return NULL;
    return table->slots[index].object;
}

void mr_sim_table_remove(mr_sim_table *table, uint64_t handle)
{
    uint32_t index = index_of(handle);
    struct mr_sim_slot *slot = &table->slots[index];
    slot->object = NULL;
    slot->generation += !table->recycles;
    slot->next_spare = table->spare;
    table->spare = index + 1;
    table->live--;
}

void mr_sim_table_destroy(mr_sim *sim, mr_sim_table *table, void (*drop)(mr_sim *, void *))
{
    for (uint32_t i = 0; drop != NULL && i < table->count; i++) {
        if (table->slots[i].object != NULL)
            drop(sim, table->slots[i].object);
    }
    free(table->slots);
}
