/* Texts are told apart by a key of 64 bits alone, so that a known stack costs no formatting. */
#include "record/flight_texts.h"

static_assert(MR_PYTHON_TEXT_SIZE <= MR_FLIGHT_FRAME_SIZE, "for add_frame");

static size_t cell_of(const mr_flight_texts *texts, uint64_t key)
{
    size_t cell = mr_flight_extend(key, 0) % MR_FLIGHT_KEYS;
    while (texts->known[cell].index != 0 && texts->known[cell].key != key)
        cell = (cell + 1) % MR_FLIGHT_KEYS;
    return cell;
}

static uint32_t find(const mr_flight_texts *texts, uint64_t key)
{
    return texts->known[cell_of(texts, key)].index;
}

static uint32_t add(mr_flight_texts *texts, mr_flight *flight, uint64_t key, const void *bytes,
                    size_t size)
{
    uint32_t index = (uint32_t)mr_max(flight->head.word_count, 1);
    size_t end = index + (size + sizeof *flight->words - 1) / sizeof *flight->words;
    if (end > MR_FLIGHT_WORDS || texts->count == MR_FLIGHT_KEYS / 4 * 3) {
        flight->head.lacks_texts = true;
        return 0;
    }
    memcpy(&flight->words[index], bytes, size);
    MR_STORE(flight->head.word_count, (uint32_t)end);
    size_t cell = cell_of(texts, key);
    texts->known[cell].key = key;
    texts->known[cell].index = index;
    texts->count++;
    return index;
}

uint32_t mr_flight_name(mr_flight_texts *texts, mr_flight *flight, const char *name)
{
    uint64_t key = 0;
    for (const char *c = name; *c != '\0'; c++)
        key = mr_flight_extend(key, (unsigned char)*c);
    uint32_t index = find(texts, key);
    return index != 0 ? index : add(texts, flight, key, name, strlen(name) + 1);
}

static uint32_t add_frame(mr_flight_texts *texts, mr_flight *flight, const mr_flight_frames *frames,
                          size_t number)
{
    char text[MR_FLIGHT_FRAME_SIZE];
    bool native = number < frames->native_count;
    size_t at = native ? number : number - frames->native_count;
    uint64_t key = native ? frames->native[at].key : frames->python[at].key;
    uint32_t index = find(texts, key);
    if (index != 0)
        return index;
    if (native)
        mr_native_describe(&frames->native[at], text);
    else
        mr_python_describe(&frames->python[at], text);
    return add(texts, flight, key, text, strlen(text) + 1);
}

uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_flight_frames *frames)
{
    size_t count = frames->native_count + frames->python_count;
    uint32_t last = frames->thread != NULL ? mr_flight_name(texts, flight, frames->thread) : 0;
    uint64_t key = mr_flight_extend(UINT64_MAX - count, last);
    for (size_t i = 0; i < frames->native_count; i++)
        key = mr_flight_extend(key, frames->native[i].key);
    for (size_t i = 0; i < frames->python_count; i++)
        key = mr_flight_extend(key, frames->python[i].key);
    uint32_t index = find(texts, key);
    if (index != 0 || flight->head.lacks_texts)
        return index;
    uint32_t stack[1 + MR_FLIGHT_FRAMES];
    for (size_t i = 0; i < count; i++) {
        if ((stack[1 + i] = add_frame(texts, flight, frames, i)) == 0)
            return 0;
    }
    if (last != 0)
        stack[++count] = last;
    stack[0] = (uint32_t)count;
    return add(texts, flight, key, stack, (1 + count) * sizeof *stack);
}
