/* Opening and closing contexts, and their default pools. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"
#include "context/open.h"
#include "pool/lifecycle.h"
#include "record/record.h"

static moor_status open_with(mr_backend *backend, const mr_settings *settings,
                             moor_context **opened)
{
    MR_TRY(mr_process_ready());
    moor_context *context = mr_meta_alloc(sizeof *context);
    if (context == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = mr_allocator_init(&context->allocator, backend, settings);
    if (status != MOOR_OK) {
        mr_meta_free(context);
        return status;
    }
    mr_copier_init(&context->copier, &context->allocator);
    mr_imports_init(&context->imports, &context->allocator);
    mr_nic_list_init(&context->nic_list, &context->allocator);
    mr_process_list(context);
    *opened = context;
    return MOOR_OK;
}

moor_status mr_open_on(mr_backend *backend, const moor_options *options, moor_context **context)
{
    mr_settings settings;
    MR_TRY(mr_settings_read(options, &settings));
    return open_with(backend, &settings, context);
}

moor_status moor_open(const moor_options *options, moor_context **context)
{
    mr_settings settings;
    mr_backend *backend;
    MR_REQUIRE(context);
    MR_TRY(mr_settings_read(options, &settings));
    MR_TRY(mr_backend_open(settings.backend, &backend));
    moor_status status = open_with(backend, &settings, context);
    if (status == MOOR_OK) {
        (*context)->owns_backend = true;
        (*context)->allocator.recorded_as = mr_log_join();
        mr_context_join_reporter(*context);
        mr_context_offer_to_top(*context);
    } else {
        backend->ops->close(backend);
    }
    return status;
}

moor_status moor_close(moor_context *context)
{
    if (context == NULL)
        return MOOR_OK;
    MR_SKIP_FORKED(&context->allocator);
    if (context->is_default)
        return mr_fail(MOOR_ERR_INVALID, "the default context lasts as long as the process");
    mr_top_unlist(&context->top);
    mr_broker_stop(&context->broker);
    mr_process_unlist(context);
    mr_backend *backend = context->allocator.backend;
    if (mr_recording())
        mr_record_close(&context->allocator);
    size_t count = 0;
    /* Other contexts may be letting go of the same registrations. What fails here is abandoned
     * below. */
    (void)mr_context_release_holds(context, NULL, &count);
    moor_status status =
        mr_allocator_quiesce(&context->allocator, mr_context_held_devices(context));
    status = mr_first_failure(status, mr_nic_list_close(&context->nic_list));
    status = mr_first_failure(status, mr_context_abandon_holds(context));
    status = mr_first_failure(status, mr_copier_destroy(&context->copier));
    size_t imports = 0;
    status = mr_first_failure(status, mr_imports_clear(&context->imports, NULL, &imports));
    mr_imports_destroy(&context->imports);
    if (context->allocator.settings.check)
        mr_tracker_print_leaks(&context->allocator.tracker, stderr);
    status = mr_first_failure(status, mr_allocator_destroy(&context->allocator));
    if (context->owns_backend)
        backend->ops->close(backend);
    mr_context_forget_clients(context);
    mr_meta_free(context);
    return status;
}

static moor_status make_default(moor_context *context, moor_kind kind, int device, moor_pool **slot)
{
    moor_pool_options options = {.kind = kind, .device = device};
    moor_pool *pool;
    if (*slot != NULL)
        return MOOR_OK;
    if (kind == MOOR_DEVICE) {
        options.policy = context->allocator.settings.policy;
        options.spill = context->allocator.settings.spill;
    }
    if (mr_kind_on_device(kind))
        options.limit = context->allocator.settings.limit;
    else if (mr_kind_pinned(kind))
        options.cache_limit = context->allocator.settings.pinned_cache;
    MR_TRY(mr_heap_create(&context->allocator, &options, &pool));
    MR_STORE(*slot, pool);
    return MOOR_OK;
}

moor_status moor_pool_default(moor_context *context, moor_kind kind, int device, moor_pool **pool)
{
    mr_device *checked;
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(pool);
    MR_TRY(mr_allocator_resolve(&context->allocator, &device));
    MR_TRY(mr_allocator_place(&context->allocator, kind, device, &checked));
    moor_pool **slot = &context->defaults[kind][device + 1];
    if (MR_LOAD(*slot) == NULL) {
        mr_mutex_lock(&context->defaults_lock);
        moor_status status = make_default(context, kind, device, slot);
        mr_mutex_unlock(&context->defaults_lock);
        MR_TRY(status);
        mr_context_note_pool(context, kind);
    }
    *pool = MR_LOAD(*slot);
    return MOOR_OK;
}
