/* The public calls that export and import. */
#include "context/context.h"

#include "base/args.h"
#include "share/export.h"

#include <string.h>

moor_status moor_export(moor_context *context, const void *pointer, moor_ticket *ticket)
{
    mr_ticket made;
    MR_REQUIRE(context);
    MR_REFUSE_FORKED(&context->commons);
    MR_REQUIRE(ticket);
    MR_TRY(mr_export_check(&context->commons, (uintptr_t)pointer));
    MR_TRY(mr_broker_start(&context->broker, &context->commons));
    MR_TRY(mr_export_mark(&context->commons, (uintptr_t)pointer, &made));
    memcpy(made.broker, context->broker.name, sizeof made.broker);
    memcpy(ticket, &made, sizeof made);
    return MOOR_OK;
}

moor_status moor_import(moor_context *context, const moor_ticket *ticket, int device,
                        void **pointer, size_t *size)
{
    mr_device *checked;
    size_t unwanted;
    MR_REQUIRE(context);
    MR_REFUSE_FORKED(&context->commons);
    MR_REQUIRE(ticket);
    MR_REQUIRE(pointer);
    MR_TRY(mr_commons_place(&context->commons, MOOR_DEVICE, device, &checked));
    return mr_imports_add(&context->imports, ticket, checked, pointer,
                          size != NULL ? size : &unwanted);
}

moor_status moor_unimport(moor_context *context, void *pointer)
{
    MR_REQUIRE(context);
    MR_SKIP_FORKED(&context->commons);
    return pointer != NULL ? mr_imports_remove(&context->imports, (uintptr_t)pointer) : MOOR_OK;
}
