/* The way into the stand-in: finds entry points, counts calls, injects failures and keeps the list of misuses. */
#include "state.h"

#include <stdarg.h>

typedef struct {
  const char *name;
  void *function;
  long calls;
  int failures, error;
} Entry;

static Entry entries[128];
static size_t entry_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *running;
static char misuses[1 << 16];

void list_entry(const char *name, void *function) { entries[entry_count++] = (Entry){name, function}; }

static Entry *find_entry(const char *name) {
  for (size_t i = 0; i < entry_count; i++)
    if (!strcmp(entries[i].name, name)) return &entries[i];
  return NULL;
}

int begin_call(const char *name) {
  pthread_mutex_lock(&lock);
  running = name;
  Entry *entry = find_entry(name);
  if (!entry) return 0;
  entry->calls++;
  if (!entry->failures) return 0;
  entry->failures--;
  return entry->error;
}

void end_call(int *unused) { pthread_mutex_unlock(&lock); }

int misuse(int error, const char *format, ...) {
  char text[256];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  size_t used = strlen(misuses);
  snprintf(misuses + used, sizeof misuses - used, "%s: %s\n", running, text);
  return error;
}

void *new_handle(Kind kind, size_t size) {
  Handle *handle = calloc(1, size);
  *handle = (Handle){kind, current_gpu()};
  return handle;
}

int check_handle(const void *pointer, Kind kind) {
  const Handle *handle = pointer;
  if ((uintptr_t)pointer < 1 << 16 || handle->kind != kind) return misuse(INVALID_HANDLE, "no such handle");
  if (handle->destroyed) return misuse(INVALID_HANDLE, "used after it was destroyed");
  if (handle->gpu != current_gpu())
    return misuse(INVALID_CONTEXT, "wrong context: GPU %d's handle under GPU %d's", handle->gpu, current_gpu());
  return 0;
}

static int an_unknown_call(void) {
  CALL;
  return misuse(NOT_SUPPORTED, "the stand-in lacks this entry point");
}

/* The only entry points that the dynamic linker sees, so a CUDA build of TensorFlow finds no GPU of its own. */
EXPORTED int cuDriverGetVersion(int *version) {
  *version = 13000;
  return 0;
}

EXPORTED int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  Entry *entry = find_entry(name);
  *function = entry ? entry->function : strcmp(name, "cuDriverGetVersion") ? (void *)an_unknown_call : cuDriverGetVersion;
  if (status) *status = 0;
  return 0;
}

EXPORTED long stand_in_calls(const char *name) { return find_entry(name)->calls; }

EXPORTED void stand_in_fail(const char *name, int error, int times) {
  find_entry(name)->error = error;
  find_entry(name)->failures = times;
}

EXPORTED const char *stand_in_take_misuses(void) {
  static char taken[sizeof misuses];
  pthread_mutex_lock(&lock);
  strcpy(taken, misuses);
  misuses[0] = 0;
  pthread_mutex_unlock(&lock);
  return taken;
}
