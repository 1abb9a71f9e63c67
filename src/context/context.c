/* Opening and closing contexts, and their default pools. */
#include "context/context.h"

#include "base/args.h"
#include "base/meta.h"
#include "context/open.h"
#include "record/record.h"

static moor_status open_with(mr_backend *backend, const mr_settings *settings,
                             moor_context **opened)
{
    moor_context *context = mr_meta_alloc(sizeof *context);
    if (context == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    moor_status status = mr_commons_init(&context->commons, backend, settings);
    if (status != MOOR_OK) {
        mr_meta_free(context);
        return status;
    }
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
        (*context)->commons.recorded_as = mr_log_join();
    } else {
        backend->ops->close(backend);
    }
    return status;
}

moor_status moor_close(moor_context *context)
{
    if (context == NULL)
        return MOOR_OK;
    mr_backend *backend = context->commons.backend;
    if (mr_recording())
        mr_record_close(&context->commons);
    moor_status status = mr_commons_quiesce(&context->commons, mr_context_held_devices(context));
    status = mr_first_failure(status, mr_context_abandon_holds(context));
    status = mr_first_failure(status, mr_commons_destroy(&context->commons));
    if (context->owns_backend)
        backend->ops->close(backend);
    mr_meta_free(context);
    return status;
}

static moor_status make_default(moor_context *context, moor_kind kind, int device, moor_pool **slot)
{
    moor_pool_options options = {.kind = kind, .device = device};
    mr_heap *heap;
    if (*slot != NULL)
        return MOOR_OK;
    if (kind == MOOR_DEVICE) {
        options.limit = context->commons.settings.limit;
        options.policy = context->commons.settings.policy;
    } else if (kind == MOOR_PINNED) {
        options.cache_limit = context->commons.settings.pinned_cache;
    }
    MR_TRY(mr_heap_create(&context->commons, &options, &heap));
    heap->is_default = true;
    MR_STORE(*slot, &heap->pool);
    return MOOR_OK;
}

moor_status moor_pool_default(moor_context *context, moor_kind kind, int device, moor_pool **pool)
{
    mr_device *checked;
    MR_REQUIRE(context);
    MR_REQUIRE(pool);
    MR_TRY(mr_commons_place(&context->commons, kind, device, &checked));
    moor_pool **slot = &context->defaults[kind][device + 1];
    if (MR_LOAD(*slot) == NULL) {
        mr_mutex_lock(&context->defaults_lock);
        moor_status status = make_default(context, kind, device, slot);
        mr_mutex_unlock(&context->defaults_lock);
        MR_TRY(status);
    }
    *pool = MR_LOAD(*slot);
    return MOOR_OK;
}

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *moor_version(void)
{
    return VERSION(MOOR_VERSION_MAJOR, MOOR_VERSION_MINOR, MOOR_VERSION_PATCH);
}

const char *moor_backend_name(const moor_context *context)
{
    return context != NULL ? context->commons.backend->ops->name : "";
}

int moor_device_count(const moor_context *context)
{
    return context != NULL ? context->commons.backend->device_count : 0;
}
