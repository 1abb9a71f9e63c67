/* An importer's questions to a broker. */
#ifndef MR_SHARE_FETCH_H
#define MR_SHARE_FETCH_H

#include "share/wire.h"

/* Gets a well-formed reply of MOOR_OK, whose descriptors the caller closes. May lower the request's
 * `most`, when descriptors are scarce. Gives up after `patience_ms`. */
moor_status mr_fetch(mr_wire_request *request, unsigned patience_ms, mr_parcel *parcel);

/* Says that the ticket's exporter made no sense. */
moor_status mr_fetch_malformed(const mr_ticket *ticket);

#endif
