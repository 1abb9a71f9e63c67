/* Links between devices. A link is one-way, and serves all that crosses it: kernels, copies and
 * mapped pages. It is the process's, so all backends keep one account of what needs it. */
#include "backend/ascend/driver.h"

#include <string.h>

typedef struct link_needs {
    uint32_t mappings; /* that the far device is granted */
    bool allocations;  /* enable_peer */
    bool lasting;      /* it is never undone; also read with MR_LOAD alone */
    bool enabled;      /* by us */
} link_needs;

/* Guards both, and is held across the driver's calls. Taken under a backend's `lock`. */
static mr_mutex linking;
static link_needs links[MR_MAX_DEVICES][MR_MAX_DEVICES]; /* [from][owner] */
static size_t backends;

void mr_ascend_links_join(void)
{
    mr_mutex_lock(&linking);
    backends++;
    mr_mutex_unlock(&linking);
}

/* With no backend open, the application may reset its devices unseen. */
void mr_ascend_links_leave(int device_count)
{
    mr_mutex_lock(&linking);
    if (--backends == 0)
        memset(links, 0, (size_t)device_count * sizeof links[0]);
    mr_mutex_unlock(&linking);
}

moor_status mr_ascend_can_reach(mr_backend *backend, int from, int owner, bool *can)
{
    mr_ascend_scope scope = mr_ascend_begin(backend);
    int32_t answer = from == owner;
    /* ACL refuses to say whether a device is its own peer. */
    if (from != owner && !MR_ACL_CALL(&scope, aclrtDeviceCanAccessPeer, &answer, from, owner) &&
        !mr_ascend_do_without(&scope))
        return mr_ascend_leave(&scope);
    *can = answer != 0;
    return MOOR_OK;
}

/* ---- Under the lock ---- */

static bool enabled_by_others(const mr_acl_api *api, int from, int owner)
{
    int32_t enabled = 0;
    return api->aclrtDevicePeerAccessStatus != NULL &&
           api->aclrtDevicePeerAccessStatus(from, owner, &enabled) == MR_ACL_SUCCESS &&
           enabled != 0;
}

/* A link that is there may be another process's and go with it, so we enable it all the same. The
 * driver counts each process's calls, though only its source says so. */
static moor_status enable(mr_backend *backend, int from, int owner)
{
    link_needs *link = &links[from][owner];
    mr_device_props props;
    bool can = false;
    MR_TRY(mr_ascend_device_open(backend, from, &props));
    MR_TRY(mr_ascend_device_open(backend, owner, &props));
    if (link->enabled)
        return MOOR_OK;
    MR_TRY(mr_ascend_can_reach(backend, from, owner, &can));
    if (!can)
        return mr_fail(MOOR_ERR_NOT_PEER,
                       "device %d cannot reach device %d; go through pinned memory", from, owner);
    mr_ascend_scope scope = mr_ascend_enter(backend, from);
    bool theirs = enabled_by_others(scope.api, from, owner);
    MR_ACL_DO(&scope, aclrtDeviceEnablePeerAccess, owner, 0);
    MR_TRY(mr_ascend_leave(&scope));
    link->enabled = true;
    MR_STORE(link->lasting, theirs);
    return MOOR_OK;
}

/* `left` is what would still need the link. */
static moor_status disable_unless_needed(mr_backend *backend, int from, int owner, link_needs left)
{
    mr_device_props props;
    if (!left.enabled || left.lasting || left.allocations || left.mappings != 0)
        return MOOR_OK;
    MR_TRY(mr_ascend_device_open(backend, from, &props));
    mr_ascend_scope scope = mr_ascend_enter(backend, from);
    MR_ACL_DO(&scope, aclrtDeviceDisablePeerAccess, owner);
    MR_TRY(mr_ascend_leave_teardown(&scope));
    links[from][owner].enabled = false;
    return MOOR_OK;
}

/* ---- The three needs ---- */

moor_status mr_ascend_link(mr_backend *backend, int from, int owner)
{
    if (from == owner || MR_LOAD(links[from][owner].lasting))
        return MOOR_OK;
    mr_mutex_lock(&linking);
    moor_status status = enable(backend, from, owner);
    if (status == MOOR_OK)
        MR_STORE(links[from][owner].lasting, true);
    mr_mutex_unlock(&linking);
    return status;
}

moor_status mr_ascend_enable_peer(mr_backend *backend, int from, int owner)
{
    if (from == owner)
        return MOOR_OK;
    mr_mutex_lock(&linking);
    moor_status status = enable(backend, from, owner);
    links[from][owner].allocations |= status == MOOR_OK;
    mr_mutex_unlock(&linking);
    return status;
}

moor_status mr_ascend_disable_peer(mr_backend *backend, int from, int owner)
{
    mr_mutex_lock(&linking);
    link_needs left = links[from][owner];
    left.allocations = false;
    moor_status status = disable_unless_needed(backend, from, owner, left);
    links[from][owner].allocations &= status != MOOR_OK;
    mr_mutex_unlock(&linking);
    return status;
}

moor_status mr_ascend_link_mapping(mr_backend *backend, int from, int owner)
{
    mr_mutex_lock(&linking);
    moor_status status = enable(backend, from, owner);
    links[from][owner].mappings += status == MOOR_OK;
    mr_mutex_unlock(&linking);
    return status;
}

moor_status mr_ascend_unlink_mapping(mr_backend *backend, int from, int owner)
{
    mr_mutex_lock(&linking);
    link_needs left = links[from][owner];
    left.mappings--;
    moor_status status = disable_unless_needed(backend, from, owner, left);
    links[from][owner].mappings -= status == MOOR_OK;
    mr_mutex_unlock(&linking);
    return status;
}

void mr_ascend_link_unmapped(uint64_t peers, int owner)
{
    if (peers == 0)
        return;
    mr_mutex_lock(&linking);
    for (; peers != 0; peers &= peers - 1)
        links[mr_lowest_bit(peers)][owner].mappings--;
    mr_mutex_unlock(&linking);
}
