#include "track/extra.h"

#include "base/lock.h"
#include "base/meta.h"
#include "base/status.h"

#include <string.h>

moor_status mr_label_check(const moor_label *label)
{
    if (memchr(label->name, '\0', sizeof label->name) == NULL)
        return mr_fail(MOOR_ERR_INVALID, "a name has at most %d bytes before its NUL",
                       MOOR_NAME_SIZE - 1);
    return MOOR_OK;
}

void mr_label_write(mr_label *label, const moor_label *from, uint64_t fields)
{
    moor_label merged;
    uint64_t words[MR_COUNT(label->words)];
    memcpy(&merged, label->words, sizeof merged);
    if (fields & MOOR_LABEL_ID)
        merged.id = from->id;
    if (fields & MOOR_LABEL_FLAGS)
        merged.flags = from->flags;
    if (fields & MOOR_LABEL_POINTER)
        merged.pointer = from->pointer;
    if (fields & MOOR_LABEL_NAME) {
        memset(merged.name, 0, sizeof merged.name);
        memcpy(merged.name, from->name, strlen(from->name));
    }
    memcpy(words, &merged, sizeof words);
    MR_STORE(label->version, label->version + 1);
    for (size_t i = 0; i < MR_COUNT(words); i++)
        MR_STORE(label->words[i], words[i]);
    MR_STORE(label->version, label->version + 1);
}

void mr_label_read(const mr_label *label, moor_label *to)
{
    uint64_t words[MR_COUNT(label->words)];
    for (unsigned tries = 0;; mr_backoff(&tries)) {
        uint64_t version = MR_LOAD(label->version);
        for (size_t i = 0; i < MR_COUNT(words); i++)
            words[i] = MR_LOAD(label->words[i]);
        if (version % 2 == 0 && MR_LOAD(label->version) == version)
            break;
    }
    memcpy(to, words, sizeof *to);
}

bool mr_label_is_empty(const mr_label *label)
{
    static const mr_label empty;
    return memcmp(label->words, empty.words, sizeof empty.words) == 0;
}

bool mr_extra_has(const mr_extra *extra, const moor_stream *stream)
{
    for (size_t i = 0; i < extra->point_count; i++) {
        if (extra->points[i].stream == stream)
            return true;
    }
    return false;
}

moor_status mr_extra_reserve(mr_extra *extra, size_t more)
{
    if (extra->point_count + more <= extra->point_room)
        return MOOR_OK;
    size_t room = mr_align_up(extra->point_count + more, 4);
    mr_sync_point *points = mr_meta_alloc(room * sizeof *points);
    if (points == NULL)
        return MOOR_ERR_OUT_OF_MEMORY;
    if (extra->point_count != 0)
        memcpy(points, extra->points, extra->point_count * sizeof *points);
    mr_meta_free(extra->points);
    extra->points = points;
    extra->point_room = room;
    return MOOR_OK;
}
