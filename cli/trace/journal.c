#include "trace/journal.h"

#include <fcntl.h>
#include <unistd.h>

struct trace_journal {
    int descriptor;
    mr_record_slot slot;
};

trace_journal *trace_journal_open(const char *recording, const mr_record_header *header)
{
    char path[PATH_MAX];
    if (recording == NULL || !mr_record_journal_path(recording, header, path))
        return NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return NULL;
    trace_journal *journal = malloc(sizeof *journal);
    if (journal != NULL)
        journal->descriptor = descriptor;
    else
        (void)close(descriptor);
    return journal;
}

void trace_journal_close(trace_journal *journal)
{
    if (journal != NULL)
        (void)close(journal->descriptor);
    free(journal);
}

static bool read_slot(trace_journal *journal, size_t index, size_t size)
{
    return pread(journal->descriptor, &journal->slot, size,
                 (off_t)(index * sizeof journal->slot)) == (ssize_t)size;
}

/* A byte of a section is written once, over a zero. So whichever copy is newer, OR gives it. */
void trace_journal_complete(trace_journal *journal, uint64_t offset, unsigned char *body,
                            size_t size)
{
    const mr_record_slot *slot = &journal->slot;
    const unsigned char *copy = slot->bytes + sizeof(mr_record_section);
    if (size > sizeof slot->bytes - sizeof(mr_record_section))
        return;
    for (size_t i = 0; i < MR_RECORD_MAX_OPEN_SECTIONS && read_slot(journal, i, sizeof offset);
         i++) {
        /* A process that still runs may move on to another section during the copy. */
        if (slot->offset != offset || !read_slot(journal, i, sizeof *slot) ||
            !read_slot(journal, i, sizeof offset) || slot->offset != offset)
            continue;
        for (size_t at = 0; at < size; at++)
            body[at] |= copy[at];
    }
}
