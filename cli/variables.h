/* Environment variables that were meant for Moorage, but that nothing reads. */
#ifndef CLI_VARIABLES_H
#define CLI_VARIABLES_H

/* If `entry`, which is NAME=VALUE, is such a variable, the real name nearest to it. Else NULL. */
const char *cli_misspelt(const char *entry);

#endif
