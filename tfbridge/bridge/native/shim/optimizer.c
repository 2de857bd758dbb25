/* The Grappler plugin's entry. It hands a graph to Python if that is wanted and cannot deadlock.
 *
 * Python runs on a thread of its own. So the caller can give up waiting for the GIL, and a Ctrl-C stays
 * pending for the main thread instead of being raised inside Grappler, which would swallow it. */
#include "shim.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
  size_t struct_size;
  void *ext, *create;
  void (*optimize)(void *, const TF_Buffer *, const void *, TF_Buffer *, TF_Status *);
  void *destroy;
} TP_Optimizer;

typedef struct {
  size_t struct_size;
  void *ext;
  int32_t major, minor, patch;
  const char *device_type;
  void *configs;
  TP_Optimizer *optimizer;
} TP_OptimizerRegistrationParams;

typedef struct {
  enum { WAITING, RUNNING, DONE, ABANDONED } state;
  const TF_Buffer *graph;
  const void *item;
  TF_Buffer *result;
  pthread_t caller;
} Job;

/* A GIL holder that computes will let go. One that sleeps this long is taken to be waiting for us. */
enum { IDLE_SECONDS = 2, BUSY_SECONDS = 120, IDLE_CPU_MS_PER_SECOND = 20 };

static PyObject *rewrite;
static const char *scope_prefix;
static atomic_int demand;
static atomic_int skipped;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t job_done = PTHREAD_COND_INITIALIZER;
static int abandoned_jobs;

/* `callback(graph, item, thread)` returns a serialised graph, or no bytes to leave it alone. */
EXPORT void tfb_set_rewriter(PyObject *callback, const char *prefix) {
  Py_IncRef(rewrite = callback);
  scope_prefix = strdup(prefix);
}

/* While the demand is 0, Python sees only the graphs that mention the scope prefix. */
EXPORT void tfb_add_demand(int amount) { demand += amount; }

EXPORT int tfb_skipped_graphs(void) { return skipped; }

static void free_data(void *data, size_t length) { free(data); }

static void copy_into(TF_Buffer *buffer, const void *data, size_t length) {
  void *copy = malloc(length + 1);
  if (copy) *buffer = (TF_Buffer){length ? memcpy(copy, data, length) : copy, length, free_data};
}

static void call_python(Job *job) {
  PyObject *graph = PyMemoryView_FromMemory(job->graph->data, job->graph->length, PyBUF_READ);
  PyObject *answer =
      PyObject_CallFunction(rewrite, "Nkk", graph, (unsigned long)job->item, (unsigned long)job->caller);
  Py_buffer bytes;
  if (answer && PyObject_GetBuffer(answer, &bytes, 0) == 0) {
    if (bytes.len) copy_into(job->result, bytes.buf, bytes.len);
    PyBuffer_Release(&bytes);
  } else {
    PyErr_WriteUnraisable(NULL);
  }
  Py_DecRef(answer);
}

static void *work(void *argument) {
  Job *job = argument;
  int gil;
  bool entered = enter_python(&gil);

  pthread_mutex_lock(&lock);
  bool abandoned = job->state == ABANDONED;
  abandoned_jobs -= abandoned;
  job->state = RUNNING;
  pthread_mutex_unlock(&lock);

  if (entered && !abandoned) call_python(job);
  if (entered) leave_python(gil);
  if (abandoned) {
    free(job);
    return NULL;
  }
  pthread_mutex_lock(&lock);
  job->state = DONE;
  pthread_cond_broadcast(&job_done);
  pthread_mutex_unlock(&lock);
  return NULL;
}

static long process_cpu_ms(void) {
  struct timespec used;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

/* Needs the lock. Returns false if the job never got the GIL. */
static bool await(Job *job) {
  for (int seconds = 0, idle = 0; job->state != DONE; seconds++) {
    if (job->state == WAITING && (idle >= IDLE_SECONDS || seconds >= BUSY_SECONDS)) return false;
    long used = process_cpu_ms();
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    while (job->state != DONE && pthread_cond_timedwait(&job_done, &lock, &deadline) == 0) continue;
    idle = process_cpu_ms() - used < IDLE_CPU_MS_PER_SECOND ? idle + 1 : 0;
  }
  return true;
}

static void offer_to_python(const TF_Buffer *graph, const void *item, TF_Buffer *result) {
  Job *job = malloc(sizeof *job);
  pthread_t thread;
  pthread_mutex_lock(&lock);
  if (job) *job = (Job){WAITING, graph, item, result, pthread_self()};
  /* While an abandoned job still waits, the GIL is still out of reach. */
  if (!job || abandoned_jobs > 0 || pthread_create(&thread, NULL, work, job) != 0) {
    skipped++;
    free(job);
  } else {
    pthread_detach(thread);
    if (await(job)) {
      free(job);
    } else {
      job->state = ABANDONED;
      abandoned_jobs++;
      skipped++;
    }
  }
  pthread_mutex_unlock(&lock);
}

static bool mentions(const TF_Buffer *graph, const char *text) {
  return graph->length && memmem(graph->data, graph->length, text, strlen(text));
}

/* TensorFlow lets go of the GIL to run a graph. Converters keep it, and fold constants on MLIR's threads. */
static bool called_by_converter(void) {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  return PyGILState_Check() || strstr(name, "llvm-worker");
}

static void optimize(void *unused, const TF_Buffer *graph, const void *item, TF_Buffer *result,
                     TF_Status *status) {
  if ((demand > 0 || mentions(graph, scope_prefix)) && !called_by_converter())
    offer_to_python(graph, item, result);
  if (!result->data) copy_into(result, graph->data, graph->length);
  if (!result->data) tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "tfbridge: no memory for the graph.");
}

EXPORT void TF_InitGraph(TP_OptimizerRegistrationParams *params, TF_Status *status) {
  params->struct_size = sizeof *params;
  params->device_type = "CPU";
  params->optimizer->struct_size = sizeof *params->optimizer;
  params->optimizer->optimize = optimize;
}
