/* Copies and fills. */
#include "inside.h"

static bool acl_has_pinned(const void *pointer)
{
    return mr_sim_peek_pointer(MODEL, (uintptr_t)pointer).props.type == MR_MEMORY_PINNED &&
           !pinned_beneath_acl((uintptr_t)pointer);
}

static bool kind_fits(unsigned kind, mr_route route)
{
    static const unsigned kinds[] = {[MR_TO_DEVICE] = MR_ACL_TO_DEVICE,
                                     [MR_TO_HOST] = MR_ACL_TO_HOST,
                                     [MR_DEVICE_TO_DEVICE] = MR_ACL_DEVICE_TO_DEVICE};
    return kind == kinds[route.direction];
}

static mr_acl_result respect_imports(const char *call, const void *pointer, bool with_host)
{
    if (with_host && in_imported_allocation(pointer, true))
        return stand_in_breach(MR_ACL_DRIVER_FAILED, call,
                               "between the host and another device's import");
    if (!with_host && controls.chip_950 &&
        (in_imported_allocation(pointer, false) || in_imported_page(pointer)))
        return stand_in_breach(MR_ACL_SUCCESS, call,
                               "of an import, which is undefined on this chip");
    return MR_ACL_SUCCESS;
}

mr_acl_result aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, unsigned kind,
                               void *stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    mr_route route = stand_in_route((uintptr_t)to, (uintptr_t)from);
    if (size == 0 || size > room || !kind_fits(kind, route))
        return BREACH(MR_ACL_BAD_PARAMETER, "that is empty, too long or of the wrong kind");
    REQUIRE(respect_imports(__func__, to, route.direction != MR_DEVICE_TO_DEVICE));
    REQUIRE(respect_imports(__func__, from, route.direction != MR_DEVICE_TO_DEVICE));
    if (route.direction == MR_DEVICE_TO_DEVICE) {
        /* The import of an allocation has made the links that it needs. */
        bool linked = (is_linked(route.to_device, route.from_device) &&
                       is_linked(route.from_device, route.to_device)) ||
                      in_imported_allocation(to, true) || in_imported_allocation(from, true);
        if (!linked)
            return BREACH(MR_ACL_DRIVER_FAILED, "between devices that are not linked both ways");
    } else if (!acl_has_pinned(route.direction == MR_TO_HOST ? to : from) && !is_relaxed() &&
               mr_sim_ruin_all(MODEL, __func__)) {
        return MR_ACL_NOT_RELAXED;
    }
    return FORWARD(copy, device, stream, route, (moor_transfer){to, from, size});
}

mr_acl_result aclrtMemsetAsync(void *to, size_t room, int32_t byte, size_t size, void *stream)
{
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (size == 0 || size > room)
        return BREACH(MR_ACL_BAD_PARAMETER, "that is empty or too long");
    /* It copies from a buffer on the host. */
    REQUIRE(respect_imports(__func__, to, true));
    return FORWARD(fill, device, stream, (uintptr_t)to, (uint8_t)byte, size);
}

/* NOLINTBEGIN(readability-non-const-parameter): the parameters are ACL's. */
mr_acl_result aclrtMemcpyBatchAsync(void **to, size_t *rooms, void **from, size_t *sizes,
                                    size_t count, mr_acl_batch *ends, size_t *firsts,
                                    size_t end_count, size_t *failed, void *stream)
{
    (void)rooms, (void)failed;
    int device;
    REQUIRE(enter_stream(__func__, stream, &device));
    if (mr_sim_ruin_stream(MODEL, device, stream, __func__))
        return MR_ACL_CAPTURED;
    if (count == 0 || end_count != 1 || firsts[0] != 0 || ends->to.type == ends->from.type)
        return BREACH(MR_ACL_BAD_PARAMETER, "that is empty, or not to or from the host");
    for (size_t i = 0; i < count; i++) {
        if (!acl_has_pinned(ends->to.type == MR_ACL_ON_HOST ? to[i] : from[i]))
            return BREACH(MR_ACL_BAD_PARAMETER, "of memory that ACL has not pinned");
        REQUIRE(respect_imports(__func__, ends->to.type == MR_ACL_ON_HOST ? from[i] : to[i], true));
    }
    return stand_in_batch(device, stream, to, from, sizes, count);
}
/* NOLINTEND(readability-non-const-parameter) */
