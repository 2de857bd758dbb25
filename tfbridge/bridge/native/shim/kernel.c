/* The encapsulate op's kernel: gathers the inputs, calls Python once, and hands the results over. */
#include "shim.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TENSOR_ALIGNMENT = 64, SMALLEST_HANDOVER = 16384, SHUTDOWN_GRACE_SECONDS = 2, REMEMBERED_SHAPES = 509 };

/* A session with a cluster's original nodes. original.py fills it in. */
typedef struct {
  void *session;
  const TF_Output *feeds, *fetches;
  void **targets;
  int target_count;
} Original;

typedef struct {
  PyObject *run;
  int32_t argument_count;
  _Atomic(const Original *) original;
  /* Hashes of the shapes that are too small to pay. Such a call never enters Python again. */
  _Atomic uint64_t handed_back[REMEMBERED_SHAPES];
} Kernel;

/* Equal records mean equal contents, as long as somebody holds the tensor. variables.py reads them. */
typedef struct {
  uint64_t buffer, data, shape_hash;
} WeightRecord;

static PyObject *make_kernel;
static size_t buffer_offset;

/* `factory(construction, status)` returns `run(context, status, arguments, weight_records)`.
 * `offset` is where a tensor keeps its buffer, or 0 if that is not known. */
EXPORT void tfb_set_kernel_factory(PyObject *factory, size_t offset) {
  Py_IncRef(make_kernel = factory);
  buffer_offset = offset;
}

static bool ok(TF_Status *status) { return tf.GetCode(status) == TF_OK; }

static void refuse_at_shutdown(TF_Status *status) {
  /* A daemon thread had better end with the process than report an error while Python is torn down. */
  sleep(SHUTDOWN_GRACE_SECONDS);
  tf.SetStatus(status, TF_CANCELLED, "Python is shutting down.");
}

static void *allocate(size_t count, size_t size, TF_Status *status) {
  void *memory = calloc(count + 1, size);
  if (!memory) tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "tfbridge: out of host memory.");
  return memory;
}

static TF_Tensor **get_inputs(TF_OpKernelContext *context, int count, TF_Status *status) {
  TF_Tensor **tensors = allocate(count, sizeof *tensors, status);
  for (int i = 0; i < count && ok(status); i++) tf.GetInput(context, i, &tensors[i], status);
  return tensors;
}

static void delete_tensors(TF_Tensor **tensors, int count) {
  for (int i = 0; tensors && i < count; i++)
    if (tensors[i]) tf.DeleteTensor(tensors[i]);
  free(tensors);
}

static uint64_t mix(uint64_t hash, uint64_t number) {
  hash = (hash ^ number) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

static uint64_t hash_shape(TF_Tensor *tensor) {
  uint64_t hash = 0xcbf29ce484222325;
  for (int axis = 0, rank = tf.NumDims(tensor); axis < rank; axis++) hash = mix(hash, tf.Dim(tensor, axis));
  return hash;
}

/* Never 0, which marks a free place. */
static uint64_t hash_shapes(TF_Tensor **tensors, int count) {
  uint64_t hash = 0;
  for (int i = 0; i < count; i++) hash = mix(hash, hash_shape(tensors[i]));
  return hash | 1;
}

static WeightRecord record_of(TF_Tensor *tensor) {
  WeightRecord record = {0, 0, hash_shape(tensor)};
  if (tf.TensorByteSize(tensor) == 0) return record;
  record.data = (uintptr_t)tf.TensorData(tensor);
  if (buffer_offset) memcpy(&record.buffer, *(char **)tensor + buffer_offset, sizeof record.buffer);
  return record;
}

/* Store a new reference in a tuple. Returns the tuple, or drops it and returns NULL on a failure. */
static PyObject *with_item(PyObject *tuple, ssize_t index, PyObject *item) {
  if (tuple && item && PyTuple_SetItem(tuple, index, item) == 0) return tuple;
  Py_DecRef(tuple ? tuple : item);
  return NULL;
}

/* The pair (shape, read-only memory). */
static PyObject *view_of(TF_Tensor *tensor) {
  int rank = tf.NumDims(tensor);
  PyObject *shape = PyTuple_New(rank);
  for (int axis = 0; axis < rank; axis++)
    shape = with_item(shape, axis, PyLong_FromLongLong(tf.Dim(tensor, axis)));
  size_t size = tf.TensorByteSize(tensor);
  PyObject *memory = PyMemoryView_FromMemory(size ? tf.TensorData(tensor) : "", size, PyBUF_READ);
  return with_item(with_item(PyTuple_New(2), 0, shape), 1, memory);
}

static void release_array(void *data, size_t length, void *array) { release_later(array); }

static void set_output(TF_OpKernelContext *context, int index, PyObject *array, TF_Status *status) {
  Py_buffer view;
  if (!array || PyObject_GetBuffer(array, &view, PyBUF_ND) != 0) {
    fail_with_exception(status);
    return;
  }
  int dtype = tf.ExpectedOutputDataType(context, index);
  const int64_t *shape = (const int64_t *)view.shape;
  TF_Tensor *tensor;
  if (view.len >= SMALLEST_HANDOVER && (uintptr_t)view.buf % TENSOR_ALIGNMENT == 0) {
    Py_IncRef(array);
    tensor = tf.NewTensor(dtype, shape, view.ndim, view.buf, view.len, release_array, array);
    if (tensor) tf.SetOutput(context, index, tensor, status);
  } else {
    tensor = tf.AllocateOutput(context, index, dtype, shape, view.ndim, view.len, status);
    if (tensor && view.len) memcpy(tf.TensorData(tensor), view.buf, view.len);
  }
  if (tensor) tf.DeleteTensor(tensor);
  PyBuffer_Release(&view);
}

/* Python returns the results, none if it has set the outputs or the status itself, or an Original to run. */
static const Original *call_python(Kernel *kernel, TF_OpKernelContext *context, TF_Tensor **inputs,
                                   WeightRecord *records, int weight_count, TF_Status *status) {
  PyObject *arguments = PyTuple_New(kernel->argument_count);
  for (int i = 0; i < kernel->argument_count; i++) arguments = with_item(arguments, i, view_of(inputs[i]));
  PyObject *weights = PyBytes_FromStringAndSize((char *)records, weight_count * sizeof *records);
  PyObject *results = call_to_the_end(
      kernel->run, Py_BuildValue("kkNN", (unsigned long)context, (unsigned long)status, arguments, weights));
  const Original *original = NULL;
  if (!results)
    fail_with_exception(status);
  else if (PyNumber_Check(results))
    original = PyLong_AsVoidPtr(results);
  else
    for (int i = 0; i < PyTuple_Size(results) && ok(status); i++)
      set_output(context, i, PyTuple_GetItem(results, i), status);
  Py_DecRef(results);
  return original;
}

static const Original *run_bridge(Kernel *kernel, TF_OpKernelContext *context, TF_Tensor **inputs,
                                  TF_Status *status) {
  int gil, weight_count = tf.NumInputs(context) - kernel->argument_count;
  const Original *original = NULL;
  WeightRecord *records = allocate(weight_count, sizeof *records, status);
  if (!records) return NULL;
  for (int i = 0; i < weight_count; i++) records[i] = record_of(inputs[kernel->argument_count + i]);
  if (enter_python(&gil)) {
    pin_thread_state();
    original = call_python(kernel, context, inputs, records, weight_count, status);
    leave_python(gil);
  } else {
    refuse_at_shutdown(status);
  }
  free(records);
  return original;
}

/* Feed the op's inputs to the session and set its outputs from the fetches. Copies nothing; needs no GIL. */
static void run_original(const Original *original, TF_OpKernelContext *context, TF_Tensor **inputs,
                         TF_Status *status) {
  int count = tf.NumOutputs(context);
  TF_Tensor **outputs = allocate(count, sizeof *outputs, status);
  if (ok(status))
    tf.SessionRun(original->session, NULL, original->feeds, inputs, tf.NumInputs(context), original->fetches,
                  outputs, count, original->targets, original->target_count, NULL, status);
  for (int i = 0; i < count && ok(status); i++) tf.SetOutput(context, i, outputs[i], status);
  delete_tensors(outputs, count);
}

EXPORT void tfb_compute(void *self, TF_OpKernelContext *context) {
  Kernel *kernel = self;
  TF_Status *status = tf.NewStatus();
  int count = tf.NumInputs(context);
  TF_Tensor **inputs = get_inputs(context, count, status);
  if (ok(status)) {
    const Original *original = kernel->original;
    uint64_t shapes = original ? hash_shapes(inputs, count) : 0;
    if (!original || kernel->handed_back[shapes % REMEMBERED_SHAPES] != shapes) {
      if ((original = run_bridge(kernel, context, inputs, status))) {
        shapes = hash_shapes(inputs, count);
        kernel->original = original;
        kernel->handed_back[shapes % REMEMBERED_SHAPES] = shapes;
      }
    }
    if (original) run_original(original, context, inputs, status);
  }
  if (!ok(status)) tf.OpKernelContext_Failure(context, status);
  delete_tensors(inputs, count);
  tf.DeleteStatus(status);
}

/* For one call that the bridge has failed to run. */
EXPORT void tfb_run_original(TF_OpKernelContext *context, TF_Status *status, const Original *original) {
  int count = tf.NumInputs(context);
  TF_Tensor **inputs = get_inputs(context, count, status);
  if (ok(status)) run_original(original, context, inputs, status);
  delete_tensors(inputs, count);
}

EXPORT void *tfb_create(void *construction) {
  TF_Status *status = tf.NewStatus();
  Kernel *kernel = allocate(1, sizeof *kernel, status);
  int gil;
  int32_t unused;
  if (kernel && enter_python(&gil)) {
    kernel->run =
        call_to_the_end(make_kernel, Py_BuildValue("kk", (unsigned long)construction, (unsigned long)status));
    if (!kernel->run) fail_with_exception(status);
    leave_python(gil);
  } else if (kernel) {
    refuse_at_shutdown(status);
  }
  if (ok(status))
    tf.OpKernelConstruction_GetAttrSize(construction, "Targs", &kernel->argument_count, &unused, status);
  if (!ok(status)) tf.OpKernelConstruction_Failure(construction, status);
  tf.DeleteStatus(status);
  return kernel;
}

/* TensorFlow may call this while the GIL's holder waits for it. */
EXPORT void tfb_delete(void *self) {
  Kernel *kernel = self;
  if (kernel && kernel->run) release_later(kernel->run);
  free(kernel);
}
