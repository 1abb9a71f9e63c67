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

/* It has `native`, or else `python`. */
static uint32_t add_frame(mr_flight_texts *texts, mr_flight *flight, const mr_native_frame *native,
                          const mr_python_frame *python)
{
    char text[MR_FLIGHT_FRAME_SIZE];
    uint64_t key = native != NULL ? native->key : python->key;
    uint32_t index = find(texts, key);
    if (index != 0)
        return index;
    if (native != NULL)
        mr_native_describe(native, text);
    else
        mr_python_describe(python, text);
    return add(texts, flight, key, text, strlen(text) + 1);
}

/* `key` is that of the native frames. */
static MR_NOINLINE uint32_t add_stack(mr_flight_texts *texts, mr_flight *flight,
                                      const mr_flight_frames *frames, uint64_t key)
{
    mr_python_frame python[MR_FLIGHT_PYTHON_FRAMES];
    size_t python_count = mr_python_frames(frames->python, python, MR_COUNT(python));
    size_t natives = frames->native_count;
    size_t count = natives + python_count;
    bool named = frames->thread != NULL && python_count == 0;
    uint32_t last = named ? mr_flight_name(texts, flight, frames->thread) : 0;
    key = mr_flight_extend(key, last);
    for (size_t i = 0; i < python_count; i++)
        key = mr_flight_extend(key, python[i].key);
    uint32_t index = find(texts, key);
    if (index != 0 || flight->head.lacks_texts)
        return index;
    uint32_t stack[1 + MR_FLIGHT_FRAMES];
    for (size_t i = 0; i < count; i++) {
        stack[1 + i] = i < natives ? add_frame(texts, flight, &frames->native[i], NULL)
                                   : add_frame(texts, flight, NULL, &python[i - natives]);
        if (stack[1 + i] == 0)
            return 0;
    }
    if (last != 0)
        stack[++count] = last;
    stack[0] = (uint32_t)count;
    return add(texts, flight, key, stack, (1 + count) * sizeof *stack);
}

uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_flight_frames *frames)
{
    uint64_t native = UINT64_MAX - frames->native_count;
    for (size_t i = 0; i < frames->native_count; i++)
        native = mr_flight_extend(native, frames->native[i].key);
    uint64_t key = native;
    if (frames->thread != NULL) {
        uint64_t name[MR_FLIGHT_THREAD_SIZE / sizeof key];
        memcpy(name, frames->thread, sizeof name);
        for (size_t i = 0; i < MR_COUNT(name); i++)
            key = mr_flight_extend(key, name[i]);
        key = mr_flight_extend(key, mr_python_stack_key(frames->python, MR_FLIGHT_PYTHON_FRAMES));
    }
    mr_flight_cell *set = texts->recent[key % MR_FLIGHT_RECENT_SETS];
    for (size_t i = 0; i < MR_FLIGHT_RECENT_WAYS; i++) {
        if (set[i].key == key)
            return set[i].index;
    }
    memmove(set + 1, set, (MR_FLIGHT_RECENT_WAYS - 1) * sizeof *set);
    *set = (mr_flight_cell){key, add_stack(texts, flight, frames, native)};
    return set->index;
}
