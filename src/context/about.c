/* The public calls that tell of the library, its backend and the driver. */
#include "context/context.h"

#include "base/args.h"
#include "base/version.h"

#include <string.h>

#define TEXT(number) #number
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *moor_version(void)
{
    return VERSION(MOOR_VERSION_MAJOR, MOOR_VERSION_MINOR, MOOR_VERSION_PATCH);
}

const char *moor_backend_name(const moor_context *context)
{
    return context != NULL ? context->allocator.backend->ops->name : "";
}

int moor_device_count(const moor_context *context)
{
    return context != NULL ? context->allocator.backend->device_count : 0;
}

uint64_t moor_backend_kinds(const moor_context *context)
{
    return context != NULL ? context->allocator.backend->kinds : 0;
}

const char *moor_kind_name(moor_kind kind)
{
    return (unsigned)kind < MR_KINDS ? mr_kind_name(kind) : "unknown";
}

moor_status moor_driver_version(moor_context *context, char *text, size_t room)
{
    char whole[MOOR_VERSION_SIZE];
    MR_REQUIRE_CONTEXT(context);
    MR_REQUIRE(text);
    mr_backend *backend = context->allocator.backend;
    MR_TRY(backend->ops->driver_version(backend, whole, sizeof whole));
    /* A part of a version is another version. */
    if (strlen(whole) >= room)
        return mr_fail(MOOR_ERR_OUT_OF_RANGE, "the version %s does not fit %zu bytes", whole, room);
    memcpy(text, whole, strlen(whole) + 1);
    return MOOR_OK;
}

int moor_version_compare(const char *left, const char *right)
{
    return mr_version_compare(left != NULL ? left : "", right != NULL ? right : "");
}
