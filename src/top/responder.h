/* The process's one thread that answers `moorage top`. It exists while a subject is listed, and
 * sleeps until it is asked. */
#ifndef MR_TOP_RESPONDER_H
#define MR_TOP_RESPONDER_H

#include "top/board.h"

typedef struct mr_top_subject {
    /* Runs on that thread, perhaps with none of the process's descriptors. */
    void (*describe)(struct mr_top_subject *subject, mr_top_table *table);
    bool listed;
    struct mr_top_subject *next;
} mr_top_subject;

/* Does nothing the second time, and never waits for a `describe`. If there can be no thread or no
 * board, the process goes on unseen. */
void mr_top_list(mr_top_subject *subject);

/* Waits for a `describe` that is under way. */
void mr_top_unlist(mr_top_subject *subject);

/* A child of fork has no thread, no board and no subjects. */
void mr_top_reset_in_child(void);

#endif
