#ifndef CLI_RUN_PRELOAD_H
#define CLI_RUN_PRELOAD_H

#include <stdbool.h>

/* Whether `moorage run` loads the preload when it is given neither --preload nor --no-preload. */
#define CLI_PRELOAD_BY_DEFAULT false

/* Adds the preload that was installed with this command to LD_PRELOAD, or complains. */
bool cli_preload(void);

#endif
