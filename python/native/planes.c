/* Turns the rows of two lists of strided arrays into planes: the runs of bytes that are contiguous
 * on both sides. A side's row is that of each of its arrays in turn, read in C's order. */
#include "native.h"

#include <moorage/copy.h>

#include <stdlib.h>

#define MOST_DIMENSIONS 64
#define MOST_PLANES 1048576
#define TEXT(number) #number
#define TEXT_OF(name) TEXT(name)

typedef struct {
    Py_ssize_t length;
    Py_ssize_t stride;
    Py_ssize_t at;
} dimension;

/* Walks the runs of one side's row. */
typedef struct {
    PyObject *arrays; /* a list of _memory.Array */
    Py_ssize_t next;
    bool has_axis; /* without one, the whole array is one row */
    Py_ssize_t axis;
    Py_ssize_t rows; /* -1 before the first array */
    Py_ssize_t row_stride;
    size_t row_size; /* of the arrays so far */
    size_t start;    /* of the present run */
    size_t run;
    size_t left; /* of that run */
    int count;
    dimension outer[MOST_DIMENSIONS]; /* those that lead from run to run, innermost first */
} walk;

static bool refuse(const char *message)
{
    fail_as("InvalidError", message);
    return false;
}

static bool set_rows(walk *side, dimension rows)
{
    if (side->rows >= 0 && side->rows != rows.length)
        return refuse("the arrays of a list differ in their number of rows");
    if (rows.stride < 0 && rows.length > 1)
        return refuse("the rows run backwards");
    side->rows = rows.length;
    side->row_stride = rows.length > 1 ? rows.stride : 0;
    return true;
}

static bool read_array(walk *side, PyObject *array)
{
    Py_ssize_t unit;
    PyObject *shape, *strides, *ignored;
    if (!PyArg_ParseTuple(array, "O&O&O!O!n|OOO", as_size, &side->start, as_size, &side->run,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides, &unit, &ignored, &ignored,
                          &ignored))
        return false;
    Py_ssize_t count = PyTuple_Size(shape);
    Py_ssize_t axis = side->axis < 0 ? side->axis + count : side->axis;
    if (side->has_axis && (axis < 0 || axis >= count))
        return refuse("an array lacks the axis of its rows");
    if (count > MOST_DIMENSIONS || PyTuple_Size(strides) != count)
        return refuse("an array has too many dimensions");
    size_t size = side->run;
    side->count = 0;
    for (Py_ssize_t i = count - 1; i >= 0; i--) {
        dimension each = {PyLong_AsSsize_t(PyTuple_GetItem(shape, i)),
                          PyLong_AsSsize_t(PyTuple_GetItem(strides, i)) * unit, 0};
        bool of_rows = side->has_axis && i == axis;
        if (PyErr_Occurred() || (of_rows && !set_rows(side, each)))
            return false;
        if (of_rows || each.length == 1)
            continue;
        size *= (size_t)each.length;
        if (side->count == 0 && (size_t)each.stride == side->run)
            side->run *= (size_t)each.length;
        else
            side->outer[side->count++] = each;
    }
    side->row_size += size;
    side->left = size != 0 ? side->run : 0;
    side->count = size != 0 ? side->count : 0;
    return true;
}

static bool next_array(walk *side)
{
    return read_array(side, PyList_GetItem(side->arrays, side->next++));
}

/* Moves on to a run with bytes left, if there is one. False after raising. */
static bool refill(walk *side)
{
    for (int i = 0; side->left == 0 && i < side->count; i++) {
        dimension *each = &side->outer[i];
        side->start += (size_t)each->stride;
        if (++each->at < each->length) {
            side->left = side->run;
        } else {
            side->start -= (size_t)(each->stride * each->length);
            each->at = 0;
        }
    }
    side->count = side->left != 0 ? side->count : 0;
    while (side->left == 0 && side->next < PyList_Size(side->arrays)) {
        if (!next_array(side))
            return false;
    }
    return true;
}

static int by_destination(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const moor_plane *)left)->to;
    uintptr_t b = (uintptr_t)((const moor_plane *)right)->to;
    return (a > b) - (a < b);
}

/* Arrays that are permuted alike are contiguous in another order. Returns how many planes remain.
 */
static size_t join(moor_plane *planes, size_t count)
{
    size_t kept = 0;
    qsort(planes, count, sizeof *planes, by_destination);
    for (size_t i = 1; i < count; i++) {
        moor_plane *last = &planes[kept];
        if (planes[i].to == (char *)last->to + last->size &&
            planes[i].from == (const char *)last->from + last->size)
            last->size += planes[i].size;
        else
            planes[++kept] = planes[i];
    }
    return kept + 1;
}

typedef struct {
    moor_plane *items;
    size_t count;
    size_t room;
} plane_list;

static bool add(plane_list *planes, moor_plane plane)
{
    if (planes->count == MOST_PLANES)
        return refuse("a row lies in more than " TEXT_OF(MOST_PLANES) " pieces");
    if (planes->count == planes->room) {
        planes->room = planes->room != 0 ? 2 * planes->room : 16;
        moor_plane *more = PyMem_Realloc(planes->items, planes->room * sizeof plane);
        if (more == NULL)
            return PyErr_NoMemory() != NULL;
        planes->items = more;
    }
    planes->items[planes->count++] = plane;
    return true;
}

/* Planes are joined only within one array of each side, since the next may be another block. */
static bool pair_runs(walk *to, walk *from, plane_list *planes)
{
    size_t joined = 0;
    for (Py_ssize_t arrays = 0; refill(to) && refill(from); arrays = to->next + from->next) {
        if (planes->count > joined && (arrays != to->next + from->next || to->left == 0))
            joined = planes->count = joined + join(planes->items + joined, planes->count - joined);
        size_t size = to->left < from->left ? to->left : from->left;
        if (size == 0)
            return true;
        if (!add(planes, (moor_plane){(void *)(to->start + to->run - to->left),
                                      (const void *)(from->start + from->run - from->left),
                                      (size_t)to->row_stride, (size_t)from->row_stride, size}))
            return false;
        to->left -= size;
        from->left -= size;
    }
    return false;
}

static bool read_rest(walk *side)
{
    while (side->next < PyList_Size(side->arrays)) {
        if (!next_array(side))
            return false;
    }
    return true;
}

static int as_axis(PyObject *object, void *out)
{
    walk *side = out;
    side->has_axis = object != Py_None;
    side->axis = side->has_axis ? PyNumber_AsSsize_t(object, NULL) : 0;
    return !PyErr_Occurred();
}

/* Gives the bytes of the moor_plane array, and each side's rows and their size. The planes are of
 * no use unless those sizes are equal. */
FUNCTION(planes_of)
{
    walk to = {.rows = -1};
    walk from = {.rows = -1};
    plane_list planes = {0};
    PyObject *result = NULL;
    if (!PyArg_ParseTuple(args, "O!O&O!O&", &PyList_Type, &to.arrays, as_axis, &to, &PyList_Type,
                          &from.arrays, as_axis, &from))
        return NULL;
    if (pair_runs(&to, &from, &planes) && read_rest(&to) && read_rest(&from))
        result = Py_BuildValue("y#(nn)(nn)", planes.items != NULL ? (const char *)planes.items : "",
                               (Py_ssize_t)(planes.count * sizeof(moor_plane)), to.rows,
                               (Py_ssize_t)to.row_size, from.rows, (Py_ssize_t)from.row_size);
    PyMem_Free(planes.items);
    return result;
}

PyMethodDef plane_functions[] = {ENTRY(planes_of), {0}};
