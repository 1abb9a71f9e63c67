#include "record/python.h"

#include "record/flight_format.h"
#include "record/python_state.h"

#include <stdio.h>
#include <string.h>

/* Offsets in bytes, for 64-bit builds with the GIL. */
typedef struct layout {
    const char *version;
    /* In a thread's state: its innermost frame, or a structure that has that at `indirect`. */
    int frame, indirect;
    /* In a frame. One whose `owner` is above 2 is the interpreter's own. */
    int previous, code, instruction, owner;
    /* In a code object. Without `instructions`, a frame has the instruction's index. */
    int file, name, first_line, instructions;
    /* In a string: where its characters are, if they are ASCII and if not. */
    int ascii, wide;
} layout;

#define NONE (-1)

static const layout layouts[] = {
    {"3.10.", 24, NONE, 24, 32, 96, NONE, 104, 112, 40, NONE, 48, 72},
    {"3.11.", 56, 8, 48, 32, 56, NONE, 112, 120, 72, 184, 48, 72},
    {"3.12.", 56, 0, 8, 0, 56, 70, 112, 120, 68, 192, 40, 56},
    {"3.13.", 72, NONE, 8, 0, 56, 70, 112, 120, 68, 200, 40, 56},
    {"3.14.", 72, NONE, 8, 0, 56, 74, 112, 120, 68, 208, 40, 56},
};

/* These are the same in all of them. */
enum {
    OBJECT_TYPE = 8,
    TYPE_DESTRUCTOR = 48,
    STRING_LENGTH = 16,
    STRING_STATE = 32,
    STATE_COMPACT = 0x20,
    STATE_ASCII = 0x40,
    REFERENCE_TAGS = 3
};

typedef void destructor(void *object);

static struct {
    layout at;
    int (*line_at)(const char *code, int offset);
    const char *code_type;
    const char *string_type;
    destructor *destroy_code;
    uint64_t codes_destroyed;
} python;

static uint64_t word_at(const char *object, ptrdiff_t offset)
{
    uint64_t word;
    memcpy(&word, object + offset, sizeof word);
    return word;
}

static const char *pointer_at(const char *object, int offset)
{
    return (const char *)(uintptr_t)word_at(object, offset);
}

static int int_at(const char *object, int offset)
{
    int number;
    memcpy(&number, object + offset, sizeof number);
    return number;
}

static destructor **code_destructor(void)
{
    return (destructor **)(uintptr_t)(python.code_type + TYPE_DESTRUCTOR);
}

static void count_and_destroy(void *code)
{
    (void)__atomic_add_fetch(&python.codes_destroyed, 1, __ATOMIC_RELEASE);
    python.destroy_code(code);
}

bool mr_python_find(void)
{
    const char *(*version)(void);
    void *usual; /* a build that traces references has larger objects, and renames this */
    if (sizeof(void *) != 8 || !mr_python_symbol("Py_GetVersion", (void *)&version) ||
        !mr_python_symbol("PyModule_Create2", (void *)&usual) || !mr_python_state_find() ||
        !mr_python_symbol("PyCode_Addr2Line", (void *)&python.line_at) ||
        !mr_python_symbol("PyCode_Type", (void *)&python.code_type) ||
        !mr_python_symbol("PyUnicode_Type", (void *)&python.string_type))
        return false;
    const char *text = version();
    for (size_t i = 0; i < MR_COUNT(layouts) && strstr(text, "free-threading") == NULL; i++) {
        if (strncmp(text, layouts[i].version, strlen(layouts[i].version)) == 0)
            python.at = layouts[i];
    }
    if (python.at.version == NULL)
        return false;
    /* Profilers wrap it in the same way. PyCode_AddWatcher would need 3.12, and the GIL. */
    python.destroy_code = MR_LOAD(*code_destructor());
    MR_STORE(*code_destructor(), count_and_destroy);
    return true;
}

typedef struct characters {
    const char *first;
    size_t count;
    size_t width;
} characters;

/* None for an instance of a subclass. */
MR_INLINE characters characters_of(const char *string)
{
    int state = int_at(string, STRING_STATE);
    if (pointer_at(string, OBJECT_TYPE) != python.string_type || (state & STATE_COMPACT) == 0)
        return (characters){0};
    return (characters){string + (state & STATE_ASCII ? python.at.ascii : python.at.wide),
                        word_at(string, STRING_LENGTH), (size_t)state >> 2 & 7};
}

/* Code comes and goes at the same addresses, as a notebook's cells do. So the key also has the
 * function's name and first line, and the last 16 characters of the file's name. */
static uint64_t key_of(const char *code, int offset)
{
    characters file = characters_of(pointer_at(code, python.at.file));
    uint64_t place =
        (uint64_t)(uint32_t)int_at(code, python.at.first_line) << 32 | (uint32_t)offset;
    uint64_t key = (uintptr_t)code * 0x9e3779b97f4a7c15U + place * 0xbf58476d1ce4e5b9U +
                   word_at(code, python.at.name) * 0xd6e8feb86659fd93U;
    /* A word may begin in the string's header. Should that change, a frame is kept twice. */
    ptrdiff_t size = (ptrdiff_t)(file.count * file.width);
    for (ptrdiff_t end = size; end > 0 && end > size - 16 * (ptrdiff_t)file.width; end -= 8)
        key = (key ^ key >> 29 ^ word_at(file.first, end - 8)) * 0x94d049bb133111ebU;
    return key;
}

/* An interpreter that exits frees its threads' states, though not their frames. */
const char *mr_python_stack(void)
{
    const char *state = mr_python_state_acquire();
    if (state == NULL)
        return NULL;
    const char *frame = pointer_at(state, python.at.frame);
    if (frame != NULL && python.at.indirect != NONE)
        frame = pointer_at(frame, python.at.indirect);
    mr_python_state_release();
    return frame;
}

/* CPython puts one before the frames of each call from C. It has no line of the program. */
MR_INLINE bool is_entry_frame(const char *frame)
{
    return python.at.owner != NONE && frame[python.at.owner] > 2;
}

/* The address of a code object stands for that object only until one is destroyed. */
uint64_t mr_python_stack_key(const char *stack, size_t room)
{
    /* The frames have left the CPU's L1 cache, and each holds the address of the next. Most are
     * where they were in the last call, so they can be fetched together. */
    static const char *seen[64];
    static size_t seen_count;
    const layout *at = &python.at;
    for (size_t i = 0; stack != NULL && i < seen_count; i++) {
        __builtin_prefetch(seen[i] + at->previous);
        __builtin_prefetch(seen[i] + at->instruction);
    }
    /* A profiler or a second copy of Moorage has replaced the destructor, and may not call ours. */
    if (MR_UNLIKELY(MR_LOAD(*code_destructor()) != count_and_destroy))
        (void)__atomic_add_fetch(&python.codes_destroyed, 1, __ATOMIC_RELEASE);
    uint64_t key = mr_flight_extend(1, MR_LOAD(python.codes_destroyed));
    size_t count = 0;
    for (const char *frame = stack; frame != NULL && room != 0;
         frame = pointer_at(frame, at->previous)) {
        seen[count++ % MR_COUNT(seen)] = frame;
        room -= !is_entry_frame(frame);
        key = key * 0x9e3779b97f4a7c15U +
              mr_flight_extend(word_at(frame, at->code) << 16, word_at(frame, at->instruction));
    }
    if (count != 0)
        seen_count = mr_min(count, MR_COUNT(seen));
    return key;
}

size_t mr_python_frames(const char *stack, mr_python_frame *frames, size_t room)
{
    const layout *at = &python.at;
    size_t count = 0;
    for (const char *frame = stack; frame != NULL && count < room;
         frame = pointer_at(frame, at->previous)) {
        if (is_entry_frame(frame))
            continue;
        const char *code =
            (const char *)(uintptr_t)(word_at(frame, at->code) & ~(uint64_t)REFERENCE_TAGS);
        if (code == NULL || pointer_at(code, OBJECT_TYPE) != python.code_type)
            break;
        int offset = at->instructions == NONE
                         ? 2 * int_at(frame, at->instruction)
                         : (int)(pointer_at(frame, at->instruction) - code - at->instructions);
        frames[count++] = (mr_python_frame){code, offset, key_of(code, offset)};
    }
    return count;
}

/* A longer one loses its beginning, since the end of a path says the most. */
static char *put_string(char *to, const char *string, size_t room)
{
    characters text = characters_of(string);
    char *first = to + room;
    for (size_t i = text.count; i != 0 && first - to >= 4; i--) {
        uint32_t code = 0;
        memcpy(&code, text.first + (i - 1) * text.width, mr_min(text.width, sizeof code));
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        for (int left = more; left != 0; left--, code >>= 6)
            *--first = (char)(0x80 | (code & 0x3f));
        *--first = (char)(more != 0 ? 0xff80U >> more | code : code != 0 ? code : '?');
    }
    size_t length = (size_t)(to + room - first);
    return (char *)memmove(to, first, length) + length;
}

void mr_python_describe(const mr_python_frame *frame, char text[MR_PYTHON_TEXT_SIZE])
{
    char *end = put_string(text, pointer_at(frame->code, python.at.name), 128);
    end = put_string(stpcpy(end, " ("), pointer_at(frame->code, python.at.file), 384);
    (void)snprintf(end, 16, ":%d)", python.line_at(frame->code, frame->offset));
}
