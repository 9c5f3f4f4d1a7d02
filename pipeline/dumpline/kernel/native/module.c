/* dumpline.kernel._native: the measurement as Python functions, on the stable ABI. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "change.h"
#include "measurement.h"

/* Below this many bytes, handing the GIL over would cost more than other threads gain. */
enum { RELEASE_GIL_FROM = 32768 };

typedef struct {
    PyObject ob_base;
    bool busy; /* An update is running without the GIL. */
    Measurement measurement;
    uint8_t carry[BLOCK * LARGEST_ITEMSIZE];
} Accumulator;

static PyTypeObject *accumulator_type;

static const Dtype *find_dtype(PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) return NULL;
    const Dtype *dtype = dtype_named(text);
    if (dtype) return dtype;
    /* The Python side raises UnsupportedDtype, so that its message is the same on every path. */
    PyObject *dtypes = PyImport_ImportModule("dumpline.kernel.dtypes");
    if (!dtypes) return NULL;
    Py_XDECREF(PyObject_CallMethod(dtypes, "itemsize", "O", name));
    Py_DECREF(dtypes);
    if (!PyErr_Occurred()) PyErr_Format(PyExc_RuntimeError, "The C kernel has no %U. Reinstall Dumpline.", name);
    return NULL;
}

/* Returns the number of elements, and the caller then releases `view`; or -1 with an exception set. */
static Py_ssize_t borrow_elements(PyObject *data, const Dtype *dtype, Py_buffer *view) {
    if (PyObject_GetBuffer(data, view, PyBUF_SIMPLE) < 0) return -1;
    Py_ssize_t itemsize = (Py_ssize_t)dtype->itemsize;
    if (view->len % itemsize == 0) return view->len / itemsize;
    PyErr_Format(PyExc_ValueError, "%zd bytes are not a whole number of %s elements.", view->len, dtype->name);
    PyBuffer_Release(view);
    return -1;
}

static void add(Measurement *measurement, const Py_buffer *view, Py_ssize_t n) {
    PyThreadState *thread = view->len >= RELEASE_GIL_FROM ? PyEval_SaveThread() : NULL;
    measurement_add(measurement, view->buf, (size_t)n);
    if (thread) PyEval_RestoreThread(thread);
}

static PyObject *pack(const Measurement *measurement) {
    Record record;
    size_t size = measurement_finish(measurement, &record);
    return PyBytes_FromStringAndSize((const char *)&record, (Py_ssize_t)size);
}

static PyObject *wrong_count(const Measurement *measurement, unsigned long long given) {
    unsigned long long count = measurement->count;
    return PyErr_Format(PyExc_ValueError, "Expected %llu elements but got %llu.", count, given);
}

static PyObject *in_use(void) {
    return PyErr_Format(PyExc_RuntimeError, "Another thread is updating this Accumulator. Give each thread its own.");
}

static PyObject *accumulator_update(PyObject *object, PyObject *data) {
    Accumulator *self = (Accumulator *)object;
    Measurement *measurement = &self->measurement;
    Py_buffer view;
    Py_ssize_t n = borrow_elements(data, measurement->dtype, &view);
    if (n < 0) return NULL;
    PyObject *result;
    if (self->busy) {
        result = in_use();
    } else if ((uint64_t)n > measurement->count - measurement->measured - measurement->waiting) {
        result = wrong_count(measurement, measurement->measured + measurement->waiting + (uint64_t)n);
    } else {
        self->busy = true;
        add(measurement, &view, n);
        self->busy = false;
        result = Py_NewRef(Py_None);
    }
    PyBuffer_Release(&view);
    return result;
}

static PyObject *accumulator_finish(PyObject *object, PyObject *Py_UNUSED(no_arguments)) {
    Accumulator *self = (Accumulator *)object;
    if (self->busy) return in_use();
    uint64_t given = self->measurement.measured + self->measurement.waiting;
    return given == self->measurement.count ? pack(&self->measurement) : wrong_count(&self->measurement, given);
}

static PyMethodDef ACCUMULATOR_METHODS[] = {
    {"update", accumulator_update, METH_O, "Take the next whole, little-endian elements."},
    {"finish", accumulator_finish, METH_NOARGS, "The packed measurement."},
    {0},
};

static PyType_Slot ACCUMULATOR_SLOTS[] = {{Py_tp_methods, ACCUMULATOR_METHODS}, {0}};

static PyType_Spec ACCUMULATOR_SPEC = {
    .name = "dumpline.kernel._native.Accumulator",
    .basicsize = sizeof(Accumulator),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = ACCUMULATOR_SLOTS,
};

/* The next three functions are bound to a capsule that holds the loops of one instruction set. */

static PyObject *measure(PyObject *loops, PyObject *const *arguments, Py_ssize_t given) {
    if (given != 2) return PyErr_Format(PyExc_TypeError, "measure() takes a dtype and data (%zd given)", given);
    const Dtype *dtype = find_dtype(arguments[0]);
    if (!dtype) return NULL;
    Py_buffer view;
    Py_ssize_t n = borrow_elements(arguments[1], dtype, &view);
    if (n < 0) return NULL;
    Measurement measurement;
    measurement_start(&measurement, PyCapsule_GetPointer(loops, NULL), dtype, (uint64_t)n, NULL);
    add(&measurement, &view, n);
    PyBuffer_Release(&view);
    return pack(&measurement);
}

static PyObject *accumulator(PyObject *loops, PyObject *arguments) {
    PyObject *name;
    long long count;
    if (!PyArg_ParseTuple(arguments, "UL:accumulator", &name, &count)) return NULL;
    const Dtype *dtype = find_dtype(name);
    if (!dtype) return NULL;
    if (count < 0) return PyErr_Format(PyExc_ValueError, "A tensor can't have %lld elements.", count);
    Accumulator *self = PyObject_New(Accumulator, accumulator_type);
    if (!self) return NULL;
    self->busy = false;
    measurement_start(&self->measurement, PyCapsule_GetPointer(loops, NULL), dtype, (uint64_t)count, self->carry);
    return (PyObject *)self;
}

static PyObject *compare(PyObject *loops, PyObject *arguments) {
    PyObject *names[2], *data[2], *result = NULL;
    const char *tolerances;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "UOUOy#:compare", names, data, names + 1, data + 1, &tolerances, &size)) {
        return NULL;
    }
    const Dtype *dtype = find_dtype(names[0]), *previous_dtype = dtype ? find_dtype(names[1]) : NULL;
    if (!previous_dtype) return NULL;
    Py_buffer current, previous;
    Py_ssize_t n = borrow_elements(data[0], dtype, &current);
    if (n < 0) return NULL;
    Py_ssize_t previous_n = borrow_elements(data[1], previous_dtype, &previous);
    if (previous_n < 0) goto release_current;
    size_t bounds = (size_t)size / (2 * sizeof(double));
    Change change = {.tolerances = (const any_f64 *)tolerances, .tolerance_count = bounds};
    if (n != previous_n) {
        PyErr_Format(PyExc_ValueError, "Can't compare %zd elements with %zd.", n, previous_n);
    } else if (!(change.outside = PyMem_Calloc(bounds + 1, sizeof *change.outside))) {
        PyErr_NoMemory();
    } else {
        const Loops *chosen = PyCapsule_GetPointer(loops, NULL);
        PyThreadState *thread = current.len + previous.len >= RELEASE_GIL_FROM ? PyEval_SaveThread() : NULL;
        change_add(&change, chosen, (Side){dtype, current.buf}, (Side){previous_dtype, previous.buf}, (size_t)n);
        if (thread) PyEval_RestoreThread(thread);
        Sums sums = change.sums;
        result = Py_BuildValue("(nLLLLL)(ddddddd)Ny#", n, n - change.left_out, change.nan, change.inf,
                               change.previous_non_finite, (long long)sums.changed, sums.distance, sums.previous_size,
                               sums.squares, sums.previous_squares, sums.products, sums.farthest, sums.relative,
                               PyBool_FromLong(sums.nonzero), change.outside,
                               (Py_ssize_t)(bounds * sizeof *change.outside));
        PyMem_Free(change.outside);
    }
    PyBuffer_Release(&previous);
release_current:
    PyBuffer_Release(&current);
    return result;
}

static PyMethodDef COMPARE = {"compare", compare, METH_VARARGS,
                              "compare(dtype, current, previous_dtype, previous, tolerances, /)\n--\n\n"
                              "Count and sum over pairs of little-endian elements."};
static PyMethodDef MEASURE = {"measure", (PyCFunction)(void (*)(void))measure, METH_FASTCALL,
                              "measure(dtype, data, /)\n--\n\nPack the measurement of little-endian elements."};
static PyMethodDef ACCUMULATOR = {"accumulator", accumulator, METH_VARARGS,
                                  "accumulator(dtype, count, /)\n--\n\nStart measuring a tensor from its chunks."};

static int add_path(PyObject *paths, const Loops *loops) {
    if (!loops) return 0;
    PyObject *capsule = PyCapsule_New((void *)loops, NULL, NULL);
    if (!capsule) return -1;
    PyObject *functions = Py_BuildValue("NNN", PyCFunction_New(&MEASURE, capsule),
                                        PyCFunction_New(&ACCUMULATOR, capsule), PyCFunction_New(&COMPARE, capsule));
    int status = functions ? PyDict_SetItemString(paths, loops->name, functions) : -1;
    Py_XDECREF(functions);
    Py_DECREF(capsule);
    return status;
}

static PyObject *paths(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(no_arguments)) {
    PyObject *found = PyDict_New();
    if (found && (add_path(found, loops_avx2()) < 0 || add_path(found, loops_portable()) < 0)) Py_CLEAR(found);
    return found;
}

static PyMethodDef MODULE_METHODS[] = {
    {"paths", paths, METH_NOARGS, "(measure, accumulator, compare) for each usable instruction set, fastest first."},
    {0},
};

static PyModuleDef MODULE = {
    PyModuleDef_HEAD_INIT,
    .m_name = "dumpline.kernel._native",
    .m_size = -1,
    .m_methods = MODULE_METHODS,
};

PyMODINIT_FUNC PyInit__native(void) {
    accumulator_type = (PyTypeObject *)PyType_FromSpec(&ACCUMULATOR_SPEC);
    return accumulator_type ? PyModule_Create(&MODULE) : NULL;
}
