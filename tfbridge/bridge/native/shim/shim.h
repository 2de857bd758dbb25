/* The part of the bridge that must not be Python: what TensorFlow calls while the GIL may be out of reach.
 *
 * It declares the little that it uses of TensorFlow's C API and of Python's, so that it builds without the
 * headers of either and one binary serves every version of both. */
#ifndef TFBRIDGE_SHIM_H
#define TFBRIDGE_SHIM_H

#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

/* Python */

typedef struct PyObject PyObject;

typedef struct {
  void *buf;
  PyObject *obj;
  ssize_t len, itemsize;
  int readonly, ndim;
  char *format;
  ssize_t *shape, *strides, *suboffsets;
  void *internal;
} Py_buffer;

enum { PyBUF_ND = 0x8, PyBUF_READ = 0x100 };

extern PyObject *PyExc_Exception;
int PyGILState_Check(void);
int PyGILState_Ensure(void);
void PyGILState_Release(int);
int Py_AddPendingCall(int (*)(void *), void *);
int Py_MakePendingCalls(void);
PyObject *Py_BuildValue(const char *, ...);
PyObject *PyObject_CallObject(PyObject *, PyObject *);
void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *);
PyObject *PyObject_CallFunction(PyObject *, const char *, ...);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int);
void PyBuffer_Release(Py_buffer *);
PyObject *PyBytes_FromStringAndSize(const char *, ssize_t);
PyObject *PyMemoryView_FromMemory(char *, ssize_t, int);
PyObject *PyLong_FromLongLong(long long);
void *PyLong_AsVoidPtr(PyObject *);
int PyNumber_Check(PyObject *);
PyObject *PyTuple_New(ssize_t);
ssize_t PyTuple_Size(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, ssize_t);
int PyTuple_SetItem(PyObject *, ssize_t, PyObject *);
int PyErr_ExceptionMatches(PyObject *);
void PyErr_Fetch(PyObject **, PyObject **, PyObject **);
void PyErr_NormalizeException(PyObject **, PyObject **, PyObject **);
void PyErr_SetObject(PyObject *, PyObject *);
PyObject *PyObject_Type(PyObject *);
void PyErr_WriteUnraisable(PyObject *);

/* TensorFlow */

typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_OpKernelContext TF_OpKernelContext;
typedef void TF_Deallocator(void *data, size_t length, void *argument);

typedef struct {
  void *data;
  size_t length;
  void (*deallocate)(void *data, size_t length);
} TF_Buffer;

typedef struct {
  void *operation;
  int index;
} TF_Output;

enum { TF_OK = 0, TF_CANCELLED = 1, TF_RESOURCE_EXHAUSTED = 8, TF_INTERNAL = 13 };

#define TF_FUNCTIONS(F)                                                                                \
  F(TF_Status *, NewStatus, void)                                                                      \
  F(void, DeleteStatus, TF_Status *)                                                                   \
  F(int, GetCode, TF_Status *)                                                                         \
  F(void, SetStatus, TF_Status *, int, const char *)                                                   \
  F(void, OpKernelConstruction_Failure, void *, TF_Status *)                                           \
  F(void, OpKernelConstruction_GetAttrSize, void *, const char *, int32_t *, int32_t *, TF_Status *)   \
  F(void, OpKernelContext_Failure, TF_OpKernelContext *, TF_Status *)                                  \
  F(int, NumInputs, TF_OpKernelContext *)                                                              \
  F(int, NumOutputs, TF_OpKernelContext *)                                                             \
  F(void, GetInput, TF_OpKernelContext *, int, TF_Tensor **, TF_Status *)                              \
  F(int, ExpectedOutputDataType, TF_OpKernelContext *, int)                                            \
  F(TF_Tensor *, AllocateOutput, TF_OpKernelContext *, int, int, const int64_t *, int, size_t,         \
    TF_Status *)                                                                                       \
  F(void, SetOutput, TF_OpKernelContext *, int, TF_Tensor *, TF_Status *)                              \
  F(TF_Tensor *, NewTensor, int, const int64_t *, int, void *, size_t, TF_Deallocator *, void *)       \
  F(void, DeleteTensor, TF_Tensor *)                                                                   \
  F(void *, TensorData, TF_Tensor *)                                                                   \
  F(size_t, TensorByteSize, TF_Tensor *)                                                               \
  F(int, NumDims, TF_Tensor *)                                                                         \
  F(int64_t, Dim, TF_Tensor *, int)                                                                    \
  F(void, SessionRun, void *, TF_Buffer *, const TF_Output *, TF_Tensor **, int, const TF_Output *,    \
    TF_Tensor **, int, void **, int, TF_Buffer *, TF_Status *)

#define TF_DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
extern struct TensorFlow {
  TF_FUNCTIONS(TF_DECLARE)
} tf;

/* interpreter.c */

/* Take the GIL and return true, or return false if Python is shutting down. */
bool enter_python(int *gil);
void leave_python(int gil);

/* Keep this thread's Python state between calls. Needs the GIL. */
void pin_thread_state(void);

/* Call a function, and drop the tuple of its arguments. Like an op of TensorFlow's own, a call that Ctrl-C
 * hits is finished first: TensorFlow would lose the KeyboardInterrupt while it raised an error of its own. */
PyObject *call_to_the_end(PyObject *function, PyObject *arguments);

/* Turn the pending Python exception into a status. Needs the GIL. */
void fail_with_exception(TF_Status *status);

/* Drop a reference from any thread, without waiting for the GIL. */
void release_later(PyObject *object);

#endif
