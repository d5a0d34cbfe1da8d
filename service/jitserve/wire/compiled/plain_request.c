/* Reads a whole POST of the plainest form, which is what nearly every small call is.
 *
 * httptools calls into Python for each part of a head, and that costs more than a small model's
 * run. Anything that could bear on where a request ends, or on the connection, is left to it.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <stdbool.h>
#include <string.h>

enum { LONGEST_HEAD = 8 << 10, LONGEST_NAME = 64, LONGEST_LENGTH = 9 };

typedef struct {
    const char *start, *end;
} Span;

#define LITERAL(text) text, (Py_ssize_t)sizeof(text) - 1

static bool equals(Span span, const char *text, Py_ssize_t size) {
    return span.end - span.start == size && !memcmp(span.start, text, size);
}

static bool skip(Span *rest, const char *text, Py_ssize_t size) {
    if (rest->end - rest->start < size || memcmp(rest->start, text, size)) return false;
    rest->start += size;
    return true;
}

static inline Span take_while(Span *rest, bool (*accepts)(unsigned char)) {
    Span taken = {rest->start, rest->start};
    while (taken.end < rest->end && accepts(*taken.end)) taken.end++;
    rest->start = taken.end;
    return taken;
}

static bool is_digit(unsigned char c) { return '0' <= c && c <= '9'; }
static bool is_letter(unsigned char c) { return 'a' <= (c | 0x20) && (c | 0x20) <= 'z'; }
static bool is_space(unsigned char c) { return c == ' '; }
static bool suits_url(unsigned char c) { return '!' <= c && c <= '~'; }
static bool suits_name(unsigned char c) { return is_letter(c) || is_digit(c) || c == '-' || c == '_'; }
static bool suits_value(unsigned char c) { return ' ' <= c && c <= '~'; }

static PyObject *as_bytes(Span span) {
    return PyBytes_FromStringAndSize(span.start, span.end - span.start);
}

/* Writes the name to `lowered`. */
static bool take_header(Span *rest, char *lowered, Span *name, Span *value) {
    Span given = take_while(rest, suits_name);
    Py_ssize_t size = given.end - given.start;
    if (!size || size > LONGEST_NAME || !skip(rest, LITERAL(":"))) return false;
    for (Py_ssize_t n = 0; n < size; n++) {
        lowered[n] = given.start[n] | (is_letter(given.start[n]) ? 0x20 : 0);
    }
    *name = (Span){lowered, lowered + size};
    take_while(rest, is_space);
    *value = take_while(rest, suits_value);
    while (value->end > value->start && value->end[-1] == ' ') value->end--;
    return skip(rest, LITERAL("\r\n"));
}

static bool is_plain(Span name, Span value, Py_ssize_t *length) {
    if (equals(name, LITERAL("content-length"))) {
        Span digits = take_while(&value, is_digit);
        Py_ssize_t count = digits.end - digits.start;
        if (*length >= 0 || !count || count > LONGEST_LENGTH || value.start != value.end) return false;
        for (*length = 0; digits.start < digits.end; digits.start++) {
            *length = *length * 10 + (*digits.start - '0');
        }
        return true;
    }
    if (equals(name, LITERAL("connection"))) {
        return equals(value, LITERAL("keep-alive")) || equals(value, LITERAL("Keep-Alive"));
    }
    return !equals(name, LITERAL("transfer-encoding")) && !equals(name, LITERAL("upgrade")) &&
           !equals(name, LITERAL("proxy-connection"));
}

static bool add_header(PyObject *headers, Span name, Span value) {
    PyObject *key = as_bytes(name), *text = key ? as_bytes(value) : NULL;
    bool is_added = text && !PyDict_SetItem(headers, key, text);
    Py_XDECREF(key);
    Py_XDECREF(text);
    return is_added;
}

/* Returns the length of the body, or -1. */
static Py_ssize_t take_headers(Span *rest, PyObject *headers) {
    Py_ssize_t length = -1;
    while (!skip(rest, LITERAL("\r\n"))) {
        char lowered[LONGEST_NAME];
        Span name, value;
        if (!take_header(rest, lowered, &name, &value) || !is_plain(name, value, &length)) return -1;
        if (!add_header(headers, name, value)) return -1;
    }
    return length;
}

static PyObject *read_request(PyObject *module, PyObject *data) {
    char *start;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(data, &start, &size)) return NULL;
    Span rest = {start, start + (size < LONGEST_HEAD ? size : LONGEST_HEAD)};
    if (!skip(&rest, LITERAL("POST "))) return Py_NewRef(Py_None);
    Span url = take_while(&rest, suits_url);
    if (!skip(&rest, LITERAL(" HTTP/1.1\r\n")) || *url.start != '/') return Py_NewRef(Py_None);

    PyObject *headers = PyDict_New(), *result = NULL;
    if (!headers) return NULL;
    Py_ssize_t length = take_headers(&rest, headers);
    if (length == start + size - rest.start) {
        PyObject *path = as_bytes(url);
        PyObject *body = path ? as_bytes((Span){rest.start, start + size}) : NULL;
        result = body ? PyTuple_Pack(3, path, headers, body) : NULL;
        Py_XDECREF(path);
        Py_XDECREF(body);
    }
    Py_DECREF(headers);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"read_request", read_request, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "plain_request", NULL, 0, functions};

PyMODINIT_FUNC PyInit_plain_request(void) { return PyModuleDef_Init(&definition); }
