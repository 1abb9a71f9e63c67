/* The outcome of a replay on standard output. */
#ifndef CLI_REPLAY_SUMMARY_H
#define CLI_REPLAY_SUMMARY_H

#include "replay/card.h"

typedef struct replay_summary {
    const char *backend;
    bool modelled;
    bool no_driver;
    replay_settings settings;
    replay_result result;
    mr_sim_verdict verdict;
    replay_card smallest;
} replay_summary;

/* Scripts rely on these keys: they may be added to, but never changed. */
void replay_print_json(const replay_summary *summary);

void replay_print_table(const replay_summary *summary, char *const *paths, size_t path_count);

#endif
