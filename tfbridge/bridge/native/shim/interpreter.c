/* Entering Python from TensorFlow's threads, and keeping them out once it shuts down. */
#include "shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { CLOSING_WAIT_MS = 30000, MOST_RESTARTS = 16 };

struct TensorFlow tf;

typedef struct Released {
  struct Released *next;
  PyObject *object;
} Released;

static _Atomic(Released *) released;
static atomic_bool release_scheduled;
static atomic_bool closed;
static atomic_int visitors;
static _Thread_local int depth;
/* What a signal's handler has raised during this visit, as Ctrl-C does. It is meant for TensorFlow's caller. */
static _Thread_local PyObject *interruption;

static void forget_other_threads(void) { visitors = depth; }

/* Find TensorFlow's functions in its library. Returns the name of a missing one, or NULL. */
EXPORT const char *tfb_bind(void *library) {
#define TF_FIND(result, name, ...) \
  if (!(tf.name = dlsym(library, "TF_" #name))) return "TF_" #name;
  TF_FUNCTIONS(TF_FIND)
  pthread_atfork(NULL, NULL, forget_other_threads);
  return NULL;
}

/* Refuse new visitors and wait for those inside: Python kills a thread that wants the GIL too late. */
EXPORT void tfb_close(void) {
  closed = true;
  for (int waited = 0; visitors > 0 && waited < CLOSING_WAIT_MS; waited++) usleep(1000);
}

static void release_now(void) {
  for (Released *next, *entry = atomic_exchange(&released, NULL); entry; entry = next) {
    next = entry->next;
    Py_DecRef(entry->object);
    free(entry);
  }
}

static int release_on_main_thread(void *unused) {
  release_scheduled = false;
  /* A callback in progress may hold a lock that a destructor wants. It releases as it leaves. */
  if (depth == 0) release_now();
  return 0;
}

void release_later(PyObject *object) {
  Released *entry = closed ? NULL : malloc(sizeof *entry);
  if (!entry) return;
  entry->object = object;
  entry->next = released;
  while (!atomic_compare_exchange_weak(&released, &entry->next, entry)) continue;
  if (!atomic_exchange(&release_scheduled, true) && Py_AddPendingCall(release_on_main_thread, NULL) != 0)
    release_scheduled = false;
}

static void hold_interruption(void) {
  PyObject *type, *exception, *traceback;
  PyErr_Fetch(&type, &exception, &traceback);
  PyErr_NormalizeException(&type, &exception, &traceback);
  Py_DecRef(type);
  Py_DecRef(traceback);
  Py_DecRef(interruption);
  interruption = exception;
}

static int raise_on_main_thread(void *exception) {
  PyObject *type = PyObject_Type(exception);
  PyErr_SetObject(type, exception);
  Py_DecRef(type);
  Py_DecRef(exception);
  return -1;
}

bool enter_python(int *gil) {
  visitors++;
  if (closed) {
    visitors--;
    return false;
  }
  *gil = PyGILState_Ensure();
  if (depth++ == 0) {
    /* On the main thread this runs the signals' handlers, whose errors a destructor would swallow. */
    if (Py_MakePendingCalls() != 0) hold_interruption();
    release_now();
  }
  return true;
}

void leave_python(int gil) {
  if (depth == 1) {
    release_now();
    if (interruption) Py_AddPendingCall(raise_on_main_thread, interruption);
    interruption = NULL;
  }
  depth--;
  PyGILState_Release(gil);
  visitors--;
}

void pin_thread_state(void) {
  static _Thread_local bool pinned;
  if (!pinned) PyGILState_Ensure();
  pinned = true;
}

PyObject *call_to_the_end(PyObject *function, PyObject *arguments) {
  if (!arguments) return NULL;
  PyObject *result = PyObject_CallObject(function, arguments);
  /* People press Ctrl-C more than once. The bound is for an exit that the function raises by itself. */
  for (int i = 0; i < MOST_RESTARTS && !result && !PyErr_ExceptionMatches(PyExc_Exception); i++) {
    hold_interruption();
    result = PyObject_CallObject(function, arguments);
  }
  Py_DecRef(arguments);
  return result;
}

void fail_with_exception(TF_Status *status) {
  if (PyErr_ExceptionMatches(PyExc_Exception)) {
    PyErr_WriteUnraisable(NULL);
    tf.SetStatus(status, TF_INTERNAL, "tfbridge failed; its traceback is on standard error.");
  } else {
    hold_interruption();
    tf.SetStatus(status, TF_CANCELLED, "Interrupted.");
  }
}
