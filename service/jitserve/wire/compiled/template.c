/* Cuts the id and the lists out of a V2 body. It goes by the text alone, and checks no JSON. */

#include "number_lists.h"

enum { LONGEST_TEMPLATE = 2048, MOST_LISTS = 64, LIST_GAP = 0, ID_GAP = 1 };

typedef struct {
    Text lists[MOST_LISTS], id, id_end, end;
    Py_ssize_t count, size; /* Of `lists` and of `text`. */
    char text[LONGEST_TEMPLATE + 1];
} Cut;

/* Where the first `word` ends, or NULL. */
static Text after(Text at, Text end, const char *word) {
    Text found = at ? memmem(at, end - at, word, strlen(word)) : NULL;
    return found ? found + strlen(word) : NULL;
}

/* A body with a gap's own byte is refused, or it could pass for another. */
static bool add_with_gap(Cut *cut, Text at, Text end, char gap) {
    Py_ssize_t size = end - at;
    if (cut->size + size > LONGEST_TEMPLATE) return false;
    if (memchr(at, LIST_GAP, size) || memchr(at, ID_GAP, size)) return false;
    memcpy(cut->text + cut->size, at, size);
    cut->size += size;
    cut->text[cut->size++] = gap;
    return true;
}

/* Where an id that needs no escapes starts, or NULL. */
static Text find_id(Text at, Text end, Text *id_end) {
    if (!(at = after(at, end, "\"id\":"))) return NULL;
    at += at < end && *at == ' ';
    if (at == end || *at != '"') return NULL;
    Text start = ++at;
    while (at < end && ' ' <= *at && *at <= '~' && *at != '"' && *at != '\\') at++;
    *id_end = at;
    return at < end && *at == '"' ? start : NULL;
}

static bool cut_body(Cut *cut, Text at, Text end, Py_ssize_t count) {
    cut->end = end;
    cut->count = count;
    cut->size = 0;
    if (count > MOST_LISTS) return false;
    Text first_data = count ? after(at, end, "\"data\"") : end;
    if (!first_data) return false;
    if ((cut->id = find_id(at, first_data, &cut->id_end))) {
        if (!add_with_gap(cut, at, cut->id, ID_GAP)) return false;
        at = cut->id_end;
    }
    for (Py_ssize_t n = 0; n < count; n++) {
        Text inside = after(after(at, end, "\"data\""), end, "["), past = after(inside, end, "]");
        if (!past || !add_with_gap(cut, at, cut->lists[n] = inside - 1, LIST_GAP)) return false;
        at = past;
    }
    return add_with_gap(cut, at, end, LIST_GAP);
}

/* Takes a body and a count. Returns the template, None, or NULL for an error. */
static PyObject *template_of(PyObject *const *arguments, Cut *cut) {
    char *body;
    Py_ssize_t size, count = PyLong_AsSsize_t(arguments[1]);
    if (PyErr_Occurred() || PyBytes_AsStringAndSize(arguments[0], &body, &size)) return NULL;
    if (!cut_body(cut, (Text)body, (Text)body + size, count)) Py_RETURN_NONE;
    return PyBytes_FromStringAndSize(cut->text, cut->size - 1);
}

static PyObject *id_of(const Cut *cut) {
    if (!cut->id) Py_RETURN_NONE;
    return PyUnicode_FromStringAndSize((const char *)cut->id, cut->id_end - cut->id);
}

/* Adds a slot's array to `inputs`, if the list at `start` is flat and fills it. */
static bool read_slot(PyObject *slot, Text start, Text end, PyObject *inputs) {
    PyObject *code = PyTuple_GetItem(slot, 2);
    int letter = code ? (int)PyUnicode_ReadChar(code, 0) : -1;
    if (letter <= 0 || letter >= 128 || !strchr("fdiq", letter)) return false;
    PyObject *array = PyObject_CallNoArgs(PyTuple_GetItem(slot, 1));
    Py_buffer out;
    bool is_read = array && !PyObject_GetBuffer(array, &out, PyBUF_WRITABLE);
    if (is_read) {
        Reader reader;
        is_read = read_numbers(&reader, start, end, (char)letter, &out) && reader.depth == 1 &&
                  reader.next == (char *)out.buf + out.len &&
                  !PyDict_SetItem(inputs, PyTuple_GetItem(slot, 0), array);
        PyBuffer_Release(&out);
    }
    Py_XDECREF(array);
    return is_read;
}

/* NULL, with or without an error, unless it has read every list. */
static PyObject *read_entry(PyObject *entry, const Cut *cut) {
    Text end = cut->end;
    Py_ssize_t count = cut->count;
    PyObject *slots = PyTuple_GetItem(entry, 1), *id = NULL, *result = NULL;
    PyObject *inputs = slots && PyTuple_Size(slots) == count ? PyDict_New() : NULL;
    Py_ssize_t n = 0;
    while (inputs && n < count && read_slot(PyTuple_GetItem(slots, n), cut->lists[n], end, inputs)) n++;
    if (inputs && n == count && (id = id_of(cut))) {
        result = PyTuple_Pack(3, PyTuple_GetItem(entry, 0), inputs, id);
    }
    Py_XDECREF(id);
    Py_XDECREF(inputs);
    return result;
}

static PyObject *read_known(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 3) return PyErr_Format(PyExc_TypeError, "expected a body, a count and a dict");
    Cut cut;
    PyObject *template = template_of(arguments, &cut);
    if (!template || template == Py_None) return template;
    PyObject *entry = Py_XNewRef(PyDict_GetItemWithError(arguments[2], template));
    PyObject *result = entry ? read_entry(entry, &cut) : NULL;
    Py_XDECREF(entry);
    Py_DECREF(template);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

static PyObject *cut_template(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 2) return PyErr_Format(PyExc_TypeError, "expected a body and a count");
    Cut cut;
    PyObject *template = template_of(arguments, &cut);
    if (!template || template == Py_None) return template;
    return Py_BuildValue("NN", template, id_of(&cut));
}

static PyMethodDef functions[] = {
    {"cut_template", (PyCFunction)(void (*)(void))cut_template, METH_FASTCALL, NULL},
    {"read_known", (PyCFunction)(void (*)(void))read_known, METH_FASTCALL, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "template", NULL, 0, functions};

PyMODINIT_FUNC PyInit_template(void) {
    fill_powers();
    return PyModuleDef_Init(&definition);
}
