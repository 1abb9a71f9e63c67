/* The stack machine that a pickle is a program for, without the instructions that run code. */
#include "trace/pickle.h"

#include "trace/bytes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define HIGHEST_PROTOCOL 5
#define MOST_INDICES ((size_t)1 << (32 - PICKLE_TYPE_BITS))
/* Python puts 1,000 items in a list at a time, but PyTorch's own writer all of them. */
#define MAX_STACK 20000000
#define UNSET UINT32_MAX

static_assert(PICKLE_KEPT_TEXT <= TRACE_MAX_TAKE, "a text is taken in one piece");

/* The names are those of Python's pickletools. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    POP = '0',
    POP_MARK = '1',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    DICT = 'd',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    LIST = 'l',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    LONG4 = 0x8b,
    SHORT_BINUNICODE = 0x8c,
    BINUNICODE8 = 0x8d,
    BINBYTES8 = 0x8e,
    EMPTY_SET = 0x8f,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96
};

/* GLOBAL, INST, OBJ, REDUCE, BUILD, PERSID, BINPERSID, NEWOBJ, EXT1 to 4, NEWOBJ_EX, STACK_GLOBAL
 */
static const char runs_code[] = "cioRbPQ\x81\x82\x83\x84\x92\x93";

/* The bytes of the little-endian number that follows an instruction. */
static const uint8_t operand_size[256] = {
    [PROTO] = 1,           [FRAME] = 8,
    [BININT] = 4,          [BININT1] = 1,
    [BININT2] = 2,         [LONG1] = 1,
    [LONG4] = 4,           [BINFLOAT] = 8,
    [BINUNICODE] = 4,      [SHORT_BINUNICODE] = 1,
    [BINUNICODE8] = 8,     [BINBYTES] = 4,
    [SHORT_BINBYTES] = 1,  [BINBYTES8] = 8,
    [BYTEARRAY8] = 8,      [BINSTRING] = 4,
    [SHORT_BINSTRING] = 1, [BINGET] = 1,
    [LONG_BINGET] = 4,     [BINPUT] = 1,
    [LONG_BINPUT] = 4,
};

typedef struct machine {
    trace_bytes *bytes;
    trace_report *report;
    pickle *data;
    trace_array stack;
    trace_array memo;
    size_t held; /* bytes in the memo and in `data` */
    size_t marks[PICKLE_MAX_NESTING];
    size_t mark_count;
} machine;

bool trace_is_pickle(const unsigned char *head, size_t size)
{
    return size >= 2 && head[0] == PROTO && head[1] >= 2 && head[1] < '\t';
}

static bool damaged(machine *m)
{
    return trace_refuse(m->report, "the pickle is damaged");
}

static bool too_deep(machine *m)
{
    return trace_refuse(m->report, "the pickle is nested deeper than the limit of %d",
                        PICKLE_MAX_NESTING);
}

static const unsigned char *take(machine *m, size_t size)
{
    const unsigned char *bytes = trace_bytes_take(m->bytes, size);
    if (bytes == NULL)
        trace_set_error(m->report, "the pickle is cut short");
    return bytes;
}

static bool skip(machine *m, uint64_t size)
{
    for (; size > TRACE_MAX_TAKE; size -= TRACE_MAX_TAKE) {
        if (take(m, TRACE_MAX_TAKE) == NULL)
            return false;
    }
    return take(m, size) != NULL;
}

/* The limit also keeps every index within its bits. */
static void *extend(machine *m, trace_array *array, size_t item_size, size_t more)
{
    m->held += item_size * more;
    if (m->held < (size_t)PICKLE_MAX_GIB << 30)
        return trace_array_extend(array, item_size, more, m->report);
    trace_set_error(m->report, "the pickle needs more than the limit of %d GiB of memory",
                    PICKLE_MAX_GIB);
    return NULL;
}

static bool push(machine *m, pickle_value value)
{
    if (m->stack.count == MAX_STACK)
        return trace_refuse(m->report, "the pickle has more than the limit of %d loose values",
                            MAX_STACK);
    pickle_value *top = TRACE_PUSH(&m->stack, pickle_value, m->report);
    if (top != NULL)
        *top = value;
    return top != NULL;
}

static pickle_value value_of(pickle_type type, size_t index)
{
    return (pickle_value)(index << PICKLE_TYPE_BITS | type);
}

static bool push_number(machine *m, uint64_t number)
{
    if (number < MOST_INDICES)
        return push(m, value_of(PICKLE_SMALL, number));
    uint64_t *kept = extend(m, &m->data->numbers, sizeof number, 1);
    if (kept != NULL)
        *kept = number;
    return kept != NULL && push(m, value_of(PICKLE_LARGE, m->data->numbers.count - 1));
}

static uint64_t little_endian(const unsigned char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = size; i-- > 0;)
        number = number << 8 | bytes[i];
    return number;
}

/* Two's complement, so the largest numbers have a ninth byte of 0. */
static bool push_long(machine *m, uint64_t size)
{
    if (size > 9)
        return skip(m, size) && push(m, PICKLE_OTHER);
    const unsigned char *bytes = take(m, size);
    if (bytes == NULL)
        return false;
    if (size != 0 && bytes[size - 1] > (size == 9 ? 0 : 0x7f))
        return push(m, PICKLE_OTHER);
    return push_number(m, little_endian(bytes, size));
}

static bool make(machine *m, pickle_type type, pickle_span span, pickle_value *value)
{
    pickle_span *kept = extend(m, &m->data->spans, sizeof span, 1);
    if (kept == NULL)
        return false;
    *kept = span;
    *value = value_of(type, m->data->spans.count - 1);
    return true;
}

static bool push_text(machine *m, uint64_t size)
{
    pickle_span span = {.start = (uint32_t)m->data->chars.count,
                        .count = size < PICKLE_KEPT_TEXT ? (uint32_t)size : PICKLE_KEPT_TEXT};
    const unsigned char *bytes = take(m, span.count);
    if (bytes == NULL)
        return false;
    if (span.count != 0) {
        char *kept = extend(m, &m->data->chars, 1, span.count);
        if (kept == NULL)
            return false;
        memcpy(kept, bytes, span.count);
    }
    pickle_value value;
    return skip(m, size - span.count) && make(m, PICKLE_TEXT, span, &value) && push(m, value);
}

static pickle_span *container(const machine *m, pickle_value value)
{
    pickle_type type = pickle_type_of(value);
    if (type != PICKLE_LIST && type != PICKLE_DICT)
        return NULL;
    return TRACE_AT(&m->data->spans, pickle_span, value >> PICKLE_TYPE_BITS);
}

/* Most containers are filled at once and take no more than they need; the others double. */
static bool make_room(machine *m, pickle_span *span, size_t more)
{
    trace_array *items = &m->data->items;
    if (span->count + more <= span->capacity)
        return true;
    size_t capacity = 2 * (size_t)span->count + more;
    pickle_value *moved = extend(m, items, sizeof *moved, capacity);
    if (moved == NULL)
        return false;
    memcpy(moved, TRACE_AT(items, pickle_value, span->start), span->count * sizeof *moved);
    span->start = (uint32_t)(items->count - capacity);
    span->capacity = (uint32_t)capacity;
    return true;
}

/* Moves the top `count` values of the stack into a list or dict. */
static bool fill(machine *m, pickle_value target, size_t count)
{
    pickle_span *span = container(m, target);
    if (pickle_type_of(target) == PICKLE_DICT && count % 2 != 0)
        return damaged(m);
    if (!make_room(m, span, count))
        return false;
    m->stack.count -= count;
    for (size_t i = 0; i < count; i++) {
        pickle_value item = *TRACE_AT(&m->stack, pickle_value, m->stack.count + i);
        const pickle_span *inner = container(m, item);
        if (inner != NULL && inner->depth >= span->depth)
            span->depth = inner->depth + 1;
        *TRACE_AT(&m->data->items, pickle_value, span->start + span->count++) = item;
    }
    return span->depth < PICKLE_MAX_NESTING || too_deep(m);
}

/* Whether the stack has that many values above its last mark. */
static bool has(machine *m, size_t count)
{
    size_t floor = m->mark_count != 0 ? m->marks[m->mark_count - 1] : 0;
    return m->stack.count - floor >= count || damaged(m);
}

static pickle_value below(const machine *m, size_t count)
{
    return *TRACE_AT(&m->stack, pickle_value, m->stack.count - count - 1);
}

static bool push_container(machine *m, pickle_type type, size_t count)
{
    pickle_value value;
    return has(m, count) && make(m, type, (pickle_span){0}, &value) && fill(m, value, count) &&
           push(m, value);
}

static bool add_to(machine *m, pickle_type type, size_t count)
{
    if (!has(m, count + 1))
        return false;
    return pickle_type_of(below(m, count)) == type ? fill(m, below(m, count), count) : damaged(m);
}

static bool open_mark(machine *m)
{
    if (m->mark_count == PICKLE_MAX_NESTING)
        return too_deep(m);
    m->marks[m->mark_count++] = m->stack.count;
    return true;
}

static bool close_mark(machine *m, uint8_t code)
{
    if (m->mark_count == 0)
        return damaged(m);
    size_t count = m->stack.count - m->marks[--m->mark_count];
    if (code == APPENDS || code == SETITEMS)
        return add_to(m, code == APPENDS ? PICKLE_LIST : PICKLE_DICT, count);
    if (code == LIST || code == TUPLE || code == DICT)
        return push_container(m, code == DICT ? PICKLE_DICT : PICKLE_LIST, count);
    m->stack.count -= count;
    return code != FROZENSET || push(m, PICKLE_OTHER);
}

/* Writers count up from 0 or 1, so the memo can be an array. */
static bool remember(machine *m, uint64_t index)
{
    if (!has(m, 1))
        return false;
    if (index > m->memo.count + 1)
        return damaged(m);
    while (m->memo.count <= index) {
        pickle_value *added = extend(m, &m->memo, sizeof *added, 1);
        if (added == NULL)
            return false;
        *added = UNSET;
    }
    *TRACE_AT(&m->memo, pickle_value, index) = below(m, 0);
    return true;
}

static bool push_memo(machine *m, uint64_t index)
{
    pickle_value value = index < m->memo.count ? *TRACE_AT(&m->memo, pickle_value, index) : UNSET;
    return value != UNSET ? push(m, value) : damaged(m);
}

static bool refuse_code(machine *m, uint8_t code)
{
    if (code != 0 && strchr(runs_code, (char)code) != NULL) {
        trace_refuse_kind(m->report, "the pickle names a class or function, so loading it could "
                                     "run code; a memory snapshot holds only plain data");
        return false;
    }
    return trace_refuse(m->report, "the pickle is damaged: %#04x is no instruction for plain data",
                        code);
}

static bool execute(machine *m, uint8_t code, uint64_t operand)
{
    switch (code) {
    case BINGET:
    case LONG_BINGET:
        return push_memo(m, operand);
    case MEMOIZE:
        return remember(m, m->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        return remember(m, operand);
    case BININT:
    case BININT1:
    case BININT2:
        return operand <= INT32_MAX ? push_number(m, operand) : push(m, PICKLE_OTHER);
    case LONG1:
    case LONG4:
        return push_long(m, operand);
    case SHORT_BINUNICODE:
    case BINUNICODE:
    case BINUNICODE8:
    case SHORT_BINSTRING:
    case BINSTRING:
    case SHORT_BINBYTES:
    case BINBYTES:
    case BINBYTES8:
    case BYTEARRAY8:
        return push_text(m, operand);
    case NONE:
        return push(m, PICKLE_NONE);
    case NEWTRUE:
    case NEWFALSE:
    case BINFLOAT:
    case EMPTY_SET:
        return push(m, PICKLE_OTHER);
    case EMPTY_DICT:
        return push_container(m, PICKLE_DICT, 0);
    case EMPTY_LIST:
    case EMPTY_TUPLE:
        return push_container(m, PICKLE_LIST, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return push_container(m, PICKLE_LIST, (size_t)code - TUPLE1 + 1);
    case APPEND:
        return add_to(m, PICKLE_LIST, 1);
    case SETITEM:
        return add_to(m, PICKLE_DICT, 2);
    case MARK:
        return open_mark(m);
    case APPENDS:
    case SETITEMS:
    case ADDITEMS:
    case LIST:
    case TUPLE:
    case DICT:
    case FROZENSET:
    case POP_MARK:
        return close_mark(m, code);
    case POP:
        if (!has(m, 1))
            return false;
        m->stack.count--;
        return true;
    case PROTO:
        return operand <= HIGHEST_PROTOCOL ||
               trace_refuse(m->report, "the pickle has protocol %d; write it with 2 to %d",
                            (int)operand, HIGHEST_PROTOCOL);
    case FRAME:
        return true;
    default:
        return refuse_code(m, code);
    }
}

/* Reads on to the end, where a gzip file has its checksum. */
static bool finish(machine *m)
{
    if (m->mark_count != 0 || m->stack.count != 1)
        return damaged(m);
    m->data->root = below(m, 0);
    for (const unsigned char *byte; (byte = trace_bytes_take(m->bytes, 1)) != NULL;) {
        if (*byte != 0)
            return trace_refuse(m->report, "more follows the pickle's end; give each snapshot in a "
                                           "file of its own");
    }
    return !m->report->failed;
}

static bool run(machine *m)
{
    for (;;) {
        m->report->line = m->bytes->taken + 1;
        const unsigned char *bytes = take(m, 1);
        if (bytes == NULL)
            return false;
        uint8_t code = *bytes;
        if (code == STOP)
            return finish(m);
        bytes = take(m, operand_size[code]);
        if (bytes == NULL || !execute(m, code, little_endian(bytes, operand_size[code])))
            return false;
    }
}

bool pickle_read(trace_input *input, pickle *out, trace_report *report)
{
    machine m = {.bytes = trace_bytes_open(input, report), .report = report, .data = out};
    *out = (pickle){0};
    report->unit = "byte";
    bool read = m.bytes != NULL && run(&m);
    report->line = 0;
    free(m.bytes);
    free(m.stack.items);
    free(m.memo.items);
    return read;
}
