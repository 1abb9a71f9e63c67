/* The processes in which the preload serves nothing. */
#ifndef PRELOAD_CORE_PROCESS_H
#define PRELOAD_CORE_PROCESS_H

/* NULL, or else why this is one. */
const char *pre_process_obstacle(void);

#endif
