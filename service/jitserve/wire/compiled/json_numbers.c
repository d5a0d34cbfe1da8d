/* Lists of numbers anywhere in a text, for the full codec. */

#include "number_lists.h"

enum { BLOCK = 240 };

static PyObject *end_and_shape(const Reader *reader, Py_ssize_t end) {
    PyObject *shape = PyTuple_New(reader->depth);
    for (int axis = 0; shape && axis < reader->depth; axis++) {
        PyObject *size = PyLong_FromSsize_t(reader->shape[axis]);
        if (!size || PyTuple_SetItem(shape, axis, size)) Py_CLEAR(shape);
    }
    PyObject *position = shape ? PyLong_FromSsize_t(end) : NULL;
    PyObject *both = position ? PyTuple_Pack(2, position, shape) : NULL;
    Py_XDECREF(position);
    Py_XDECREF(shape);
    return both;
}

/* Python's own parser of arguments would take longer than a short list does. */
static PyObject *read_into(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 4) return PyErr_Format(PyExc_TypeError, "expected text, start, out and code");
    Py_buffer text, out;
    Py_ssize_t start = PyLong_AsSsize_t(arguments[1]);
    int code = PyErr_Occurred() ? 0 : (int)PyUnicode_ReadChar(arguments[3], 0);
    if (PyErr_Occurred() || PyObject_GetBuffer(arguments[0], &text, PyBUF_SIMPLE)) return NULL;
    if (PyObject_GetBuffer(arguments[2], &out, PyBUF_WRITABLE)) {
        PyBuffer_Release(&text);
        return NULL;
    }
    Text first = text.buf, after = NULL;
    Reader reader;
    if (0 <= start && start < text.len && code && code < 128 && strchr("fdiq", code)) {
        after = read_numbers(&reader, first + start, first + text.len, (char)code, &out);
    }
    PyBuffer_Release(&text);
    PyBuffer_Release(&out);
    return after ? end_and_shape(&reader, after - first) : Py_NewRef(Py_None);
}

static PyObject *count_commas(PyObject *module, PyObject *argument) {
    Py_buffer text;
    if (PyObject_GetBuffer(argument, &text, PyBUF_SIMPLE)) return NULL;
    PyThreadState *state = PyEval_SaveThread();
    Text at = text.buf, end = at + text.len;
    Py_ssize_t total = 0;
    for (; end - at >= BLOCK; at += BLOCK) {
        unsigned char count = 0; /* So narrow, many bytes are compared at once. */
        for (int n = 0; n < BLOCK; n++) count += at[n] == ',';
        total += count;
    }
    for (; at < end; at++) total += *at == ',';
    PyEval_RestoreThread(state);
    PyBuffer_Release(&text);
    return PyLong_FromSsize_t(total);
}

static PyMethodDef functions[] = {
    {"count_commas", count_commas, METH_O, NULL},
    {"read_into", (PyCFunction)(void (*)(void))read_into, METH_FASTCALL, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "json_numbers", NULL, 0, functions};

PyMODINIT_FUNC PyInit_json_numbers(void) {
    fill_powers();
    return PyModuleDef_Init(&definition);
}
