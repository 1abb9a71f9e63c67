#ifndef PRELOAD_IPC_H
#define PRELOAD_IPC_H

#include "preload/blocks.h"

/* Undoes one opening of an imported block, and says whether it could. */
bool pre_import_close(mr_cu_address base);

#endif
