/* The frame of a stack that tells a user most. */
#ifndef CLI_REPORT_LINE_H
#define CLI_REPORT_LINE_H

/* `stack` has a line for each frame, innermost first. Release the result with free; it is NULL for
 * lack of memory. */
char *line_of_stack(const char *stack);

#endif
