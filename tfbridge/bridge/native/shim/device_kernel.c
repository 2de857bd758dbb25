/* The kernel of the device BRIDGE: locks a node's variables, describes its inputs, and calls Python. */
#include "device.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { TF_RESOURCE = 20 };

typedef void CopyFunction(TF_OpKernelContext *, TF_Tensor *source, TF_Tensor *target);

#define VARIABLE_FUNCTIONS(F)                                                                             \
  F(int, InputDatatype, TF_OpKernelContext *, int)                                                        \
  F(int, TensorType, TF_Tensor *)                                                                         \
  F(void, MaybeLockVariableInputMutexesInOrder, TF_OpKernelContext *, bool, bool, const int *, size_t,    \
    CopyFunction *, void **, TF_Status *)                                                                 \
  F(void, GetInputTensorFromVariable, TF_OpKernelContext *, int, bool, bool, bool, CopyFunction *,        \
    TF_Tensor **, TF_Status *)                                                                            \
  F(void, ReleaseVariableInputLockHolder, void *)

static struct {
  VARIABLE_FUNCTIONS(TF_DECLARE)
} more;

/* TP_OptimizerRegistrationParams, as far as we change it. */
typedef struct {
  size_t struct_size;
  void *ext;
  int32_t major, minor, patch;
  const char *device_type;
} OptimizerParams;

static PyObject *make_kernel;
static void (*register_optimizer)(OptimizerParams *, TF_Status *);

/* `factory(construction, status)` returns `run(context, status, operands, stages)`, where `stages` is an empty
 * list that lasts through the restarts of one call. `optimizer` is the shim's TF_InitGraph.
 * Returns the name of a function that TensorFlow lacks, or NULL. */
EXPORT const char *tfb_set_device_kernels(void *library, PyObject *factory, void *optimizer) {
#define FIND(result, name, ...) \
  if (!(more.name = dlsym(library, "TF_" #name))) return "TF_" #name;
  VARIABLE_FUNCTIONS(FIND)
  Py_IncRef(make_kernel = factory);
  register_optimizer = optimizer;
  return NULL;
}

/* A graph with no node on the CPU reaches only an optimiser that is registered for its device. */
EXPORT void TF_InitGraph(OptimizerParams *params, TF_Status *status) {
  register_optimizer(params, status);
  params->device_type = "BRIDGE";
}

static bool ok(TF_Status *status) { return tf.GetCode(status) == TF_OK; }

static bool enter(int *gil, TF_Status *status) {
  if (enter_python(gil)) return true;
  tf.SetStatus(status, TF_CANCELLED, "Python is shutting down.");
  return false;
}

/* A variable leaves its tensor to an earlier reader. TensorFlow gives this no way to fail, and it needs none:
 * the copy of a whole block takes no memory until one of the two is written. */
static void copy_before_write(TF_OpKernelContext *context, TF_Tensor *source, TF_Tensor *target) {
  TF_Status *status = tf.NewStatus();
  size_t size = tf.TensorByteSize(source);
  if (size) copy_on_device(tf.TensorData(target), tf.TensorData(source), size, status);
  if (!ok(status)) tf.OpKernelContext_Failure(context, status);
  tf.DeleteTensor(source);
  tf.DeleteTensor(target);
  tf.DeleteStatus(status);
}

/* The tuple (handle, dtype, shape, (block, offset)). Needs the GIL. */
EXPORT PyObject *tfb_describe(TF_Tensor *tensor) {
  int rank = tf.NumDims(tensor);
  PyObject *shape = PyTuple_New(rank);
  for (int axis = 0; shape && axis < rank; axis++)
    PyTuple_SetItem(shape, axis, PyLong_FromLongLong(tf.Dim(tensor, axis)));
  PyObject *place = shape ? tfb_locate(tf.TensorByteSize(tensor) ? tf.TensorData(tensor) : NULL) : NULL;
  return Py_BuildValue("kiNN", (unsigned long)tensor, more.TensorType(tensor), shape, place);
}

static void call_python(PyObject *run, TF_OpKernelContext *context, TF_Tensor **tensors, int count,
                        TF_Status *status) {
  PyObject *operands = PyTuple_New(count), *operand = Py_None, *result = NULL;
  for (int i = 0; operands && operand && i < count; i++)
    if ((operand = tfb_describe(tensors[i]))) PyTuple_SetItem(operands, i, operand);
  if (operands && operand)
    result = call_to_the_end(
        run, Py_BuildValue("kkO[]", (unsigned long)context, (unsigned long)status, operands));
  if (!result) fail_with_exception(status);
  Py_DecRef(result);
  Py_DecRef(operands);
}

/* A variable's tensor stands in the place of its handle. Returns what holds the variables' locks. */
static void *gather(TF_OpKernelContext *context, TF_Tensor **tensors, int *variables, int count,
                    TF_Status *status) {
  int found = 0;
  void *locks = NULL;
  for (int i = 0; i < count && ok(status); i++)
    if (more.InputDatatype(context, i) == TF_RESOURCE)
      variables[found++] = i;
    else
      tf.GetInput(context, i, &tensors[i], status);
  if (found && ok(status))
    more.MaybeLockVariableInputMutexesInOrder(context, true, false, variables, found, copy_before_write, &locks,
                                              status);
  for (int i = 0; i < found && ok(status); i++)
    more.GetInputTensorFromVariable(context, variables[i], true, false, false, copy_before_write,
                                    &tensors[variables[i]], status);
  return locks;
}

EXPORT void tfb_device_compute(void *run, TF_OpKernelContext *context) {
  TF_Status *status = tf.NewStatus();
  int gil, count = tf.NumInputs(context);
  TF_Tensor **tensors = calloc(count + 1, sizeof *tensors);
  int *variables = calloc(count + 1, sizeof *variables);
  void *locks = NULL;
  if (tensors && variables)
    locks = gather(context, tensors, variables, count, status);
  else
    tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "tfbridge: out of host memory.");
  if (ok(status) && enter(&gil, status)) {
    pin_thread_state();
    call_python(run, context, tensors, count, status);
    leave_python(gil);
  }
  if (!ok(status)) tf.OpKernelContext_Failure(context, status);
  for (int i = 0; tensors && i < count; i++)
    if (tensors[i]) tf.DeleteTensor(tensors[i]);
  if (locks) more.ReleaseVariableInputLockHolder(locks);
  free(tensors);
  free(variables);
  tf.DeleteStatus(status);
}

EXPORT void *tfb_device_create(void *construction) {
  TF_Status *status = tf.NewStatus();
  PyObject *run = NULL;
  int gil;
  if (enter(&gil, status)) {
    run = call_to_the_end(make_kernel, Py_BuildValue("kk", (unsigned long)construction, (unsigned long)status));
    if (!run) fail_with_exception(status);
    leave_python(gil);
  }
  if (!ok(status)) tf.OpKernelConstruction_Failure(construction, status);
  tf.DeleteStatus(status);
  return run;
}

EXPORT void tfb_device_delete(void *run) {
  if (run) release_later(run);
}

/* TensorFlow keeps the GIL while it waits for the kernel that makes an eager constant. */
EXPORT void tfb_pass_on(void *unused, TF_OpKernelContext *context) {
  TF_Status *status = tf.NewStatus();
  TF_Tensor *tensor = NULL;
  tf.GetInput(context, 0, &tensor, status);
  if (ok(status)) tf.SetOutput(context, 0, tensor, status);
  if (!ok(status)) tf.OpKernelContext_Failure(context, status);
  if (tensor) tf.DeleteTensor(tensor);
  tf.DeleteStatus(status);
}
