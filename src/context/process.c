/* What the whole process has one of. */
#include "context/context.h"

#include "base/args.h"

#include <moorage/client.h>

/* Guards the opening of the default context, which is read without it. Outermost. */
static mr_mutex default_lock;
static moor_context *default_context;

static moor_status open_default(void)
{
    moor_context *context;
    if (default_context != NULL)
        return MOOR_OK;
    MR_TRY(moor_open(NULL, &context));
    context->is_default = true;
    MR_STORE(default_context, context);
    return MOOR_OK;
}

moor_status moor_context_default(moor_context **context)
{
    MR_REQUIRE(context);
    if (MR_LOAD(default_context) == NULL) {
        mr_mutex_lock(&default_lock);
        moor_status status = open_default();
        mr_mutex_unlock(&default_lock);
        MR_TRY(status);
    }
    *context = MR_LOAD(default_context);
    return MOOR_OK;
}
