#include "copy/copier.h"

#include "base/meta.h"
#include "base/status.h"

/* Measured on an H200 behind PCIe 5. The gap between two launches costs 1% when each has a full
 * table of 4 KiB blocks. The stages together exceed the caches of the cores that copy. */
static const mr_copy_tuning measured = {
    .tables = {.size = 4096 * sizeof(moor_transfer), .per_slab = 21, .slabs = 12},
    .long_tables = {.size = 2 * MR_MIB, .per_slab = 1, .slabs = 4},
    .stages = {.size = 8 * MR_MIB, .per_slab = 1, .slabs = 6},
    .staged_from = 4 * MR_MIB,
};

void mr_copier_init(mr_copier *copier, mr_allocator *allocator)
{
    copier->allocator = allocator;
    copier->tuning = measured;
}

moor_status mr_copier_destroy(mr_copier *copier)
{
    moor_status status = MOOR_OK;
    mr_copy_workers_stop(&copier->copy_workers);
    for (int device = 0; device < MR_MAX_DEVICES; device++) {
        mr_copy_port *port = copier->ports[device];
        if (port == NULL)
            continue;
        status = mr_first_failure(status, mr_buffers_destroy(&port->tables));
        status = mr_first_failure(status, mr_buffers_destroy(&port->long_tables));
        status = mr_first_failure(status, mr_buffers_destroy(&port->stages));
        mr_meta_free(port);
    }
    return status;
}

mr_copy_port *mr_copier_port(mr_copier *copier, int device)
{
    mr_copy_port *port = MR_LOAD(copier->ports[device]);
    mr_copy_port *fresh = port == NULL ? mr_meta_alloc(sizeof *fresh) : NULL;
    if (fresh == NULL)
        return port;
    mr_pins *pins = &copier->allocator->pins;
    fresh->tables = (mr_buffers){.pins = pins, .device = device, .shape = copier->tuning.tables};
    fresh->long_tables =
        (mr_buffers){.pins = pins, .device = device, .shape = copier->tuning.long_tables};
    fresh->stages = (mr_buffers){.pins = pins, .device = device, .shape = copier->tuning.stages};
    if (__atomic_compare_exchange_n(&copier->ports[device], &port, fresh, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE))
        return fresh;
    mr_meta_free(fresh);
    return port;
}
