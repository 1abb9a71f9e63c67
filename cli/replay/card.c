#include "replay/card.h"

#include "base/bytes.h"
#include "base/util.h"
#include "command.h"
#include "progress.h"

#include <stdio.h>

/* Shares of the live bytes. */
#define LEAST_STRIDE_SHARE 1024
#define LONG_STEP_SHARE 128
/* A share of what the last card had above those. */
#define STRIDE_SHARE 4

static void show_progress(void *doing, const replay_view *view)
{
    cli_progress(doing, view->done, view->played->event_count);
}

/* Enters a size that suffices in `card`. */
static moor_status try_card(const trace *traces, size_t count, replay_settings settings,
                            replay_card *card)
{
    char doing[48];
    (void)snprintf(doing, sizeof doing, "trying a card of %s", MR_BYTES(settings.card));
    replay_observer observer = {.every = 1 << 12, .callback = show_progress, .user = doing};
    replay_result result;
    moor_status status = replay_trial(settings, traces, count, observer, &result);
    if (status == MOOR_OK) {
        card->bytes = settings.card;
        card->whole_run = replay_peak_known(&result);
    }
    return result.first_failure[0] != '\0' ? MOOR_OK : status;
}

/* In whole steps, and at least one. */
static size_t share_in(size_t step, uint64_t bytes, unsigned share)
{
    return mr_max(bytes / share / step, 1) * step;
}

/* A card that is too small costs only a part of a replay, and most traces need little more than is
 * live. So sizes rise from there in short strides until one suffices; that stride is bisected. */
static moor_status search(const trace *traces, size_t count, bool busy, replay_card *card)
{
    size_t step = card->step;
    size_t start = (card->live - 1) / step * step;
    size_t too_small = start;
    while (too_small < REPLAY_LARGEST_CARD && card->bytes != too_small + step) {
        size_t stride = card->bytes != 0 ? share_in(step, card->bytes - too_small, 2)
                                         : mr_max(share_in(step, card->live, LEAST_STRIDE_SHARE),
                                                  share_in(step, too_small - start, STRIDE_SHARE));
        replay_settings settings = {.card = too_small + stride, .busy = busy};
        MR_TRY(try_card(traces, count, settings, card));
        if (card->bytes != settings.card)
            too_small = settings.card;
    }
    return MOOR_OK;
}

replay_card replay_smallest_card(const trace *traces, size_t count, bool busy)
{
    replay_card card = {.step = MR_SIM_GRANULARITY};
    size_t events = 0;
    for (const trace *each = traces; each != traces + count; each++) {
        events += each->event_count;
        for (uint32_t i = 0; i < each->place_count; i++) {
            if (mr_kind_on_device(each->places[i].kind))
                card.live = mr_max(card.live, replay_peak_of(&each->places[i]));
        }
    }
    if (events > REPLAY_LONG)
        card.step = share_in(card.step, card.live, LONG_STEP_SHARE);
    moor_status status = card.live != 0 ? search(traces, count, busy, &card) : MOOR_OK;
    cli_progress_clear();
    if (status != MOOR_OK) {
        cli_complain("warning: the search for the smallest card stopped: %s", moor_error_message());
        card.bytes = 0;
    }
    return card;
}
