/* Adds to numbers in shared memory. In Python, each addition makes and frees two floats. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <string.h>

/* Returns how many doubles it has, or -1. */
static Py_ssize_t view_doubles(PyObject *numbers, Py_buffer *view) {
    if (PyObject_GetBuffer(numbers, view, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_ND)) return -1;
    if (!strcmp(view->format, "d")) return view->len / (Py_ssize_t)sizeof(double);
    PyBuffer_Release(view);
    PyErr_SetString(PyExc_TypeError, "expected doubles");
    return -1;
}

static PyObject *release(Py_buffer *view) {
    PyBuffer_Release(view);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *add_each(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (!given) return PyErr_Format(PyExc_TypeError, "expected numbers and amounts");
    Py_buffer view;
    Py_ssize_t count = view_doubles(arguments[0], &view);
    if (count < 0) return NULL;
    if (count < given - 1) PyErr_SetString(PyExc_IndexError, "more amounts than numbers");
    else for (Py_ssize_t n = 1; n < given; n++) {
        double amount = PyFloat_AsDouble(arguments[n]);
        if (amount == -1 && PyErr_Occurred()) break;
        ((double *)view.buf)[n - 1] += amount;
    }
    return release(&view);
}

static PyObject *observe(PyObject *module, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 3) return PyErr_Format(PyExc_TypeError, "expected numbers, bounds and a value");
    double value = PyFloat_AsDouble(arguments[2]);
    Py_ssize_t last = PyErr_Occurred() ? -1 : PyTuple_Size(arguments[1]), bucket = 0;
    Py_buffer view;
    Py_ssize_t count = last < 0 ? -1 : view_doubles(arguments[0], &view);
    if (count < 0) return NULL;
    while (bucket < last && PyFloat_AsDouble(PyTuple_GetItem(arguments[1], bucket)) < value) bucket++;
    if (count != last + 2) {
        PyErr_SetString(PyExc_IndexError, "expected two more numbers than bounds");
    } else {
        ((double *)view.buf)[bucket] += 1;
        ((double *)view.buf)[last + 1] += value;
    }
    return release(&view);
}

static PyMethodDef functions[] = {
    {"add_each", (PyCFunction)(void (*)(void))add_each, METH_FASTCALL, NULL},
    {"observe", (PyCFunction)(void (*)(void))observe, METH_FASTCALL, NULL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "counting", NULL, 0, functions};

PyMODINIT_FUNC PyInit_counting(void) { return PyModuleDef_Init(&definition); }
