#include "run/pages.h"

#include "command.h"
#include "report/save.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Of the pages with a PID. A run of days may start any number of processes. */
#define KEPT 100

/* Gives the count of pages if none has that name. */
static size_t index_of(const run_pages *pages, const char *name)
{
    size_t i = 0;
    while (i < pages->all.count && strcmp(((run_page *)pages->all.items[i])->name, name) != 0)
        i++;
    return i;
}

/* memory.html becomes memory.rank3.html, memory.rank3.PID.html, memory.rank3.PID.2.html, ... */
static char *name_at(const char *name, int rank, int process, int attempt)
{
    const char *file = basename(name);
    const char *dot = strrchr(file, '.');
    int stem = (int)(dot != NULL && dot != file ? (size_t)(dot - name) : strlen(name));
    char middle[48] = "";
    char *made;
    int used = rank >= 0 ? snprintf(middle, sizeof middle, ".rank%d", rank) : 0;
    if (attempt != 0)
        (void)snprintf(middle + used, sizeof middle - (size_t)used, attempt == 1 ? ".%d" : ".%d.%d",
                       process, attempt);
    return asprintf(&made, "%.*s%s%s", stem, name, middle, name + stem) >= 0 ? made : NULL;
}

run_page *run_pages_add(run_pages *pages, int rank, int process)
{
    int attempt = 0;
    char *name;
    while ((name = name_at(pages->name, rank, process, attempt)) != NULL &&
           index_of(pages, name) != pages->all.count) {
        free(name);
        attempt++;
    }
    run_page *page = name != NULL ? malloc(sizeof *page) : NULL;
    if (page != NULL && mr_vector_push(&pages->all, page) == MOOR_OK) {
        *page = (run_page){.name = name, .has_pid = attempt != 0};
        return page;
    }
    free(page);
    free(name);
    return NULL;
}

static void remove_page(run_pages *pages, size_t index)
{
    run_page *page = pages->all.items[index];
    if (!pages->has_removed)
        cli_complain("of the pages with a PID in their names, the oldest are now removed; %d of "
                     "each outcome are kept",
                     KEPT);
    pages->has_removed = true;
    if (!page_is_other_file(page->name))
        (void)unlink(page->name);
    mr_vector_remove(&pages->all, index);
    free(page->name);
    free(page);
}

void run_pages_finish(run_pages *pages, run_page *page)
{
    run_outcome outcome = page->outcome;
    size_t count = 0;
    page->finished = true;
    mr_vector_remove(&pages->all, index_of(pages, page->name));
    mr_vector_insert(&pages->all, pages->all.count, page);
    for (size_t i = pages->all.count; i-- != 0;) {
        const run_page *other = pages->all.items[i];
        if (other->has_pid && other->finished && other->outcome == outcome && ++count > KEPT)
            remove_page(pages, i);
    }
}
