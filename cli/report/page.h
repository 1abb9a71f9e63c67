/* A history as one HTML file of under 10 MB. */
#ifndef CLI_REPORT_PAGE_H
#define CLI_REPORT_PAGE_H

#include "replay/card.h"
#include "report/history.h"
#include "report/pack.h"

typedef struct page_heading {
    const char *file;
    bool partial;
    bool has_peak;      /* of the whole run */
    const char *ending; /* a sentence on a process that did not end well, or NULL */
    const char *place;
    replay_card smallest;
    const char *const *notes;
    size_t note_count;
} page_heading;

/* Whose reserved memory the trace shows. */
const char *page_allocator_of(const trace *source);

/* Packs as much as fits, for which it may coarsen the history. Fails only for lack of memory, with
 * nothing to destroy. */
bool page_pack(history *past, const page_heading *heading, pack *out);

/* The files of page/ as one, cut where the data goes. The build makes these. */
extern const unsigned char page_before_data[];
extern const unsigned char page_after_data[];

#endif
