/* Cuts the id and the lists out of a V2 body. It goes by the text alone, and checks no JSON. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <string.h>

enum { LONGEST_TEMPLATE = 2048, LIST_GAP = 0, ID_GAP = 1 };

typedef const char *Text;

typedef struct {
    Py_ssize_t size;
    char text[LONGEST_TEMPLATE + 1];
} Template;

/* Where the first `word` ends, or NULL. */
static Text after(Text at, Text end, Text word) {
    Text found = at ? memmem(at, end - at, word, strlen(word)) : NULL;
    return found ? found + strlen(word) : NULL;
}

/* A body with a gap's own byte is refused, or it could pass for another. */
static bool add_with_gap(Template *template, Text at, Text end, char gap) {
    Py_ssize_t size = end - at;
    if (template->size + size > LONGEST_TEMPLATE) return false;
    if (memchr(at, LIST_GAP, size) || memchr(at, ID_GAP, size)) return false;
    memcpy(template->text + template->size, at, size);
    template->size += size;
    template->text[template->size++] = gap;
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

/* Returns None, or the template with `starts` and the id. */
static PyObject *cut(Text body, Text end, PyObject *starts) {
    Template template;
    template.size = 0;
    Text at = body, id = NULL, id_end = NULL;
    for (Py_ssize_t n = 0; n < PyTuple_Size(starts); n++) {
        Text inside = after(after(at, end, "\"data\""), end, "["), past = after(inside, end, "]");
        if (!past) Py_RETURN_NONE;
        if (!n && (id = find_id(at, inside, &id_end))) {
            if (!add_with_gap(&template, at, id, ID_GAP)) Py_RETURN_NONE;
            at = id_end;
        }
        if (!add_with_gap(&template, at, inside - 1, LIST_GAP)) Py_RETURN_NONE;
        PyObject *start = PyLong_FromSsize_t(inside - 1 - body);
        if (!start || PyTuple_SetItem(starts, n, start)) return NULL;
        at = past;
    }
    if (!add_with_gap(&template, at, end, LIST_GAP)) Py_RETURN_NONE;
    PyObject *text = PyBytes_FromStringAndSize(template.text, template.size - 1);
    PyObject *name = id ? PyUnicode_FromStringAndSize(id, id_end - id) : Py_NewRef(Py_None);
    PyObject *result = text && name ? PyTuple_Pack(3, text, starts, name) : NULL;
    Py_XDECREF(text);
    Py_XDECREF(name);
    return result;
}

static PyObject *cut_template(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 2) return PyErr_Format(PyExc_TypeError, "expected a body and a count");
    char *body;
    Py_ssize_t size, count = PyLong_AsSsize_t(arguments[1]);
    if (PyErr_Occurred() || PyBytes_AsStringAndSize(arguments[0], &body, &size)) return NULL;
    PyObject *starts = PyTuple_New(count), *result = starts ? cut(body, body + size, starts) : NULL;
    Py_XDECREF(starts);
    return result;
}

static PyMethodDef functions[] = {
    {"cut_template", (PyCFunction)(void (*)(void))cut_template, METH_FASTCALL, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "template", NULL, 0, functions};

PyMODINIT_FUNC PyInit_template(void) { return PyModuleDef_Init(&definition); }
