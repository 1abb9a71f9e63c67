/* What puts an unmodified program on Moorage. Each adds a part of this installation to a variable
 * of the environment, or complains. */
#ifndef CLI_RUN_HOOKS_H
#define CLI_RUN_HOOKS_H

#include <stdbool.h>

/* The preload, for the driver's calls. */
bool cli_hook_driver(void);

/* Takes out one that an outer run has added. */
bool cli_unhook_driver(void);

/* A sitecustomize, which installs the adapter in each Python that imports PyTorch. */
bool cli_hook_python(void);

#endif
