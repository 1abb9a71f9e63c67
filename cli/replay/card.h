/* The smallest card on which traces fit: the memory that each device of the model must have, with
 * no limit set, for all passes of a replay to complete. */
#ifndef CLI_REPLAY_CARD_H
#define CLI_REPLAY_CARD_H

#include "replay/passes.h"

/* A card was tried and sufficed. One `step` less was tried and failed, or is less than what is
 * live. Other sizes are unknown, since a heap need not fit every larger card. */
typedef struct replay_card {
    size_t bytes; /* whole MiB; 0 if no card suffices, or the traces use no device memory */
    size_t step;
    uint64_t live;  /* the highest peak of one pool of device memory */
    bool whole_run; /* replay_peak_known */
} replay_card;

/* Warns, and finds none, if a replay fails for another reason than the card's size. */
replay_card replay_smallest_card(const trace *traces, size_t count, bool busy);

#endif
