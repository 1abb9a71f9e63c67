#include "record/buffer.h"

#include <errno.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#ifdef MR_TEST_SWITCHES
bool mr_record_no_journal;
#else
#define mr_record_no_journal false
#endif

/* Not const, so that it takes no room in the library. */
static char zeros[sizeof(mr_record_slot)];

/* An overlay reports the figures of the file system that it writes to. Of those that copy on
 * write, Btrfs counts no inodes, and ZFS gives its record size as the block size. */
static bool overwrites_in_place(int descriptor)
{
    struct statfs info;
    if (fstatfs(descriptor, &info) != 0)
        return false;
    if (info.f_type == OVERLAYFS_SUPER_MAGIC)
        return info.f_files != 0 && info.f_bsize <= getpagesize();
    return info.f_type == EXT4_SUPER_MAGIC || info.f_type == XFS_SUPER_MAGIC ||
           info.f_type == TMPFS_MAGIC;
}

void mr_record_journal_init(mr_record_file *journal, const mr_record_file *recording,
                            const mr_record_header *header)
{
    *journal = (mr_record_file){.descriptor = -1};
    if (mr_record_no_journal || !overwrites_in_place(recording->descriptor) ||
        !mr_record_journal_path(recording->path, header, journal->path))
        journal->path[0] = '\0';
}

void mr_record_journal_remove(mr_record_file *journal)
{
    if (journal->descriptor >= 0)
        (void)unlink(journal->path);
    mr_record_file_close(journal);
}

/* The journal is read-only to others, so that a sweep through the folder does not empty it. */
static void *map_slot(const mr_record_file *recording, mr_record_file *journal)
{
    size_t size = sizeof(mr_record_slot);
    int access = PROT_READ | PROT_WRITE;
    void *slot = MAP_FAILED;
    if (journal != NULL && journal->path[0] != '\0' &&
        (journal->descriptor >= 0 || mr_record_file_create(journal, recording->mode & 0444) == 0) &&
        mr_record_file_append(journal, zeros, size) == 0)
        slot = mmap(NULL, size, access, MAP_SHARED, journal->descriptor,
                    (off_t)(journal->length - size));
    return slot != MAP_FAILED ? slot : mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int mr_record_buffer_advance(mr_record_buffer *buffer, size_t size, mr_record_file *recording,
                             mr_record_file *journal)
{
    mr_record_slot *slot = buffer->slot != NULL ? buffer->slot : map_slot(recording, journal);
    if (slot == MAP_FAILED)
        return errno;
    char *start = (char *)slot->bytes;
    if (buffer->slot != NULL)
        memset(start, 0, (size_t)(buffer->at - start));
    *buffer = (mr_record_buffer){start, start, start, slot};
    /* Only now, or a reader could take the old records for the new section's. */
    MR_STORE(slot->offset, recording->length);
    int error = mr_record_file_append(recording, zeros, size);
    if (error == 0)
        buffer->end += size;
    return error;
}

int mr_record_buffer_flush(mr_record_buffer *buffer, const mr_record_file *recording)
{
    char *from = buffer->flushed;
    if (buffer->at == from)
        return 0;
    uint64_t offset = buffer->slot->offset + (uint64_t)(from - (char *)buffer->slot->bytes);
    int error = mr_record_file_patch(recording, from, (size_t)(buffer->at - from), offset);
    if (error == 0)
        buffer->flushed = buffer->at;
    return error;
}

void mr_record_buffer_release(mr_record_buffer *buffer)
{
    if (buffer->slot != NULL)
        (void)munmap(buffer->slot, sizeof *buffer->slot);
    *buffer = (mr_record_buffer){0};
}
