/* Whether live memory keeps growing, as it does with a leak. */
#ifndef CLI_REPORT_GROWTH_H
#define CLI_REPORT_GROWTH_H

#include "report/history.h"

/* If so, it sets `growth` and the blocks' `piles_up`. */
void growth_find(history *past);

#endif
