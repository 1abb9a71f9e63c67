/* Further devices' access to an imported block. The caller serialises the calls on one view. */
#ifndef MR_SHARE_PEERS_H
#define MR_SHARE_PEERS_H

#include "share/view.h"

/* All or nothing. The devices exist. A revoke waits for those that lose their access. */
moor_status mr_view_grant(mr_view *view, uint64_t devices);
moor_status mr_view_revoke(mr_view *view, uint64_t devices);

/* For a view that is going. Like a pool's end, it leaves the driver's switches as they are. */
void mr_view_forget_peers(mr_view *view);

#endif
