/* Texts are told apart by a key of 64 bits alone, so that a known stack costs no formatting. */
#include "record/flight_texts.h"

static uint64_t extend(uint64_t key, uint64_t more)
{
    key = (key ^ more) * 0x9e3779b97f4a7c15U;
    return key ^ key >> 32;
}

static size_t cell_of(const mr_flight_texts *texts, uint64_t key)
{
    size_t cell = extend(key, 0) % MR_FLIGHT_KEYS;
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
        key = extend(key, (unsigned char)*c);
    uint32_t index = find(texts, key);
    return index != 0 ? index : add(texts, flight, key, name, strlen(name) + 1);
}

uint32_t mr_flight_bare_stack(mr_flight_texts *texts, mr_flight *flight, const char *frame)
{
    uint32_t stack[] = {1, mr_flight_name(texts, flight, frame)};
    uint64_t key = extend(UINT64_MAX, stack[1]);
    uint32_t index = find(texts, key);
    return index != 0 || stack[1] == 0 ? index : add(texts, flight, key, stack, sizeof stack);
}

uint32_t mr_flight_stack(mr_flight_texts *texts, mr_flight *flight, const mr_python_frame *frames,
                         size_t count)
{
    uint64_t key = count;
    for (size_t i = 0; i < count; i++)
        key = extend(key, frames[i].key);
    uint32_t index = find(texts, key);
    if (index != 0 || flight->head.lacks_texts)
        return index;
    uint32_t stack[1 + MR_FLIGHT_FRAMES] = {(uint32_t)count};
    for (size_t i = 0; i < count; i++) {
        char text[MR_PYTHON_TEXT_SIZE];
        if ((stack[1 + i] = find(texts, frames[i].key)) != 0)
            continue;
        mr_python_describe(&frames[i], text);
        if ((stack[1 + i] = add(texts, flight, frames[i].key, text, strlen(text) + 1)) == 0)
            return 0;
    }
    return add(texts, flight, key, stack, (1 + count) * sizeof *stack);
}
