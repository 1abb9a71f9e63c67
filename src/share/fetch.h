/* Importing by ticket: questions to a broker. */
#ifndef MR_SHARE_FETCH_H
#define MR_SHARE_FETCH_H

#include "share/imports.h"

/* `device` is NULL for MOOR_NO_DEVICE. */
moor_status mr_fetch_block(mr_imports *imports, const moor_ticket *ticket, mr_device *device,
                           mr_imported *block);

#endif
