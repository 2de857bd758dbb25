/* The stream executor of the device BRIDGE.
 *
 * An address that TensorFlow gets is only a name: a slot and an offset, which no instruction can read. The
 * slot holds a Python object, its block, that takes the backend's memory when it is first written. So
 * allocating and freeing never wait for the GIL, and a full GPU is an error of a copy or of a kernel.
 *
 * The backend runs work in the order given, and a copy is done with the host's memory when it returns. So
 * streams and events have nothing to do. */
#include "device.h"

#include <pthread.h>
#include <stdlib.h>

enum { OFFSET_BITS = 40, SLOT_BITS = 22, HOST_ALIGNMENT = 256 };
static const uint64_t NAME_BIT = 1ull << (OFFSET_BITS + SLOT_BITS), OFFSET_MASK = (1ull << OFFSET_BITS) - 1;

typedef struct {
  PyObject *block;
  uint64_t size;
  int32_t ordinal, next_free;
} Slot;

static Slot slots[1 << SLOT_BITS];
static int32_t slots_used, first_free = -1;
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

static int device_count;
static const char *hardware_name;
static PyObject *make_block, *serve;
static bool forked;

static void lock_slots(void) { pthread_mutex_lock(&slots_lock); }

static void unlock_slots(void) { pthread_mutex_unlock(&slots_lock); }

static void note_fork(void) {
  unlock_slots();
  forked = true;
}

/* `blocks(ordinal, size)` makes a block. `server(request, ...)` returns None, or a status's code and text. */
EXPORT void tfb_set_devices(int count, const char *name, PyObject *blocks, PyObject *server) {
  if (!serve) pthread_atfork(lock_slots, unlock_slots, note_fork);
  device_count = count, hardware_name = name;
  Py_IncRef(make_block = blocks);
  Py_IncRef(serve = server);
}

/* For a host other than TensorFlow, in place of tfb_bind. */
EXPORT void tfb_bind_statuses(void *new_status, void *delete_status, void *set_status) {
  tf.NewStatus = new_status, tf.DeleteStatus = delete_status, tf.SetStatus = set_status;
}

/* Memory */

static Slot *slot_of(const void *address) {
  uint64_t name = (uintptr_t)address;
  return name & NAME_BIT ? &slots[(name ^ NAME_BIT) >> OFFSET_BITS] : NULL;
}

static void allocate(const SP_Device *device, uint64_t size, int64_t space, SP_DeviceMemoryBase *memory) {
  *memory = (SP_DeviceMemoryBase){sizeof *memory};
  if (size > OFFSET_MASK) return;
  lock_slots();
  int32_t number = first_free;
  if (number >= 0)
    first_free = slots[number].next_free;
  else if (slots_used < 1 << SLOT_BITS)
    number = slots_used++;
  unlock_slots();
  if (number < 0) return;
  slots[number] = (Slot){NULL, size, device->ordinal};
  memory->opaque = (void *)(NAME_BIT | (uint64_t)number << OFFSET_BITS), memory->size = size;
}

static void deallocate(const SP_Device *device, SP_DeviceMemoryBase *memory) {
  Slot *slot = slot_of(memory->opaque);
  if (!slot) return;
  if (slot->block) release_later(slot->block);
  lock_slots();
  slot->next_free = first_free, first_free = slot - slots;
  unlock_slots();
}

EXPORT PyObject *tfb_locate(const void *address) {
  Slot *slot = slot_of(address);
  if (!slot) return Py_BuildValue("Ok", Py_None, (unsigned long)address);
  if (!slot->block) {
    PyObject *block = call_to_the_end(make_block, Py_BuildValue("ik", slot->ordinal, slot->size));
    if (!block) return NULL;
    /* Another thread may have had the GIL meanwhile, and written another part of this allocation. */
    if (slot->block)
      Py_DecRef(block);
    else
      slot->block = block;
  }
  return Py_BuildValue("Ok", slot->block, (unsigned long)address & OFFSET_MASK);
}

static void *allocate_on_host(const SP_Device *device, uint64_t size) {
  void *memory;
  return posix_memalign(&memory, HOST_ALIGNMENT, size) == 0 ? memory : NULL;
}

static void free_on_host(const SP_Device *device, void *memory) { free(memory); }

static unsigned char has_no_statistics(const SP_Device *device, void *statistics) { return false; }

/* TensorFlow derives a limit from this, which only an allocator that we do not use would keep to. */
static unsigned char report_room(const SP_Device *device, int64_t *free, int64_t *total) {
  *free = *total = OFFSET_MASK;
  return true;
}

/* Copies */

static bool enter(int *gil, TF_Status *status) {
  /* TensorFlow would wait for ever for the thread that announces a finished copy. */
  if (forked)
    tf.SetStatus(status, TF_FAILED_PRECONDITION,
                 "This process was forked, and cannot reach what tfbridge keeps on the device BRIDGE. Call "
                 ".numpy() before the fork, or start workers with multiprocessing's 'spawn' method.");
  else if (enter_python(gil))
    return true;
  else
    tf.SetStatus(status, TF_CANCELLED, "Python is shutting down.");
  return false;
}

/* Drops the request, and leaves Python. */
static void finish(PyObject *request, int gil, TF_Status *status) {
  PyObject *failure = call_to_the_end(serve, request);
  int code;
  const char *message;
  if (failure && failure != Py_None && PyArg_ParseTuple(failure, "is", &code, &message))
    tf.SetStatus(status, code, message);
  else if (failure != Py_None)
    fail_with_exception(status);
  Py_DecRef(failure);
  leave_python(gil);
}

static void copy(const char *way, void *to, const void *from, uint64_t size, TF_Status *status) {
  int gil;
  if (!size || !enter(&gil, status)) return;
  PyObject *target = tfb_locate(to), *source = target ? tfb_locate(from) : NULL;
  finish(Py_BuildValue("sNNk", way, target, source, size), gil, status);
}

void copy_on_device(void *to, const void *from, uint64_t size, TF_Status *status) {
  copy("copy", to, from, size, status);
}

typedef const SP_Device *Device;
typedef const SP_DeviceMemoryBase *Memory;

static void download(Device device, void *to, Memory from, uint64_t size, TF_Status *status) {
  copy("download", to, from->opaque, size, status);
}

static void upload(Device device, Memory to, const void *from, uint64_t size, TF_Status *status) {
  copy("upload", to->opaque, from, size, status);
}

static void duplicate(Device device, Memory to, Memory from, uint64_t size, TF_Status *status) {
  copy_on_device(to->opaque, from->opaque, size, status);
}

static void download_on(Device device, void *stream, void *to, Memory from, uint64_t size, TF_Status *status) {
  download(device, to, from, size, status);
}

static void upload_on(Device device, void *stream, Memory to, void *from, uint64_t size, TF_Status *status) {
  upload(device, to, from, size, status);
}

static void duplicate_on(Device device, void *stream, Memory to, Memory from, uint64_t size,
                         TF_Status *status) {
  duplicate(device, to, from, size, status);
}

static void fill_words(Device device, void *stream, Memory to, uint32_t word, uint64_t size,
                       TF_Status *status) {
  int gil;
  if (size && enter(&gil, status))
    finish(Py_BuildValue("sNIk", "fill", tfb_locate(to->opaque), word, size), gil, status);
}

static void fill_bytes(Device device, void *stream, Memory to, uint8_t byte, uint64_t size, TF_Status *status) {
  fill_words(device, stream, to, byte * 0x01010101u, size, status);
}

static void fill_zeros(Device device, void *stream, Memory to, uint64_t size, TF_Status *status) {
  fill_words(device, stream, to, 0, size, status);
}

/* Streams and events */

static void synchronize(Device device, TF_Status *status) {
  int gil;
  /* TensorFlow also waits as it destroys a stream, when there may be no Python and nothing to wait for. */
  if (!forked && enter_python(&gil)) finish(Py_BuildValue("si", "synchronize", device->ordinal), gil, status);
}

static void wait_for(Device device, void *stream_or_event, TF_Status *status) { synchronize(device, status); }

static void create_handle(Device device, const void **handle, TF_Status *status) { *handle = device; }

static int event_status(Device device, void *event) { return SE_EVENT_COMPLETE; }

static unsigned char call_back(Device device, void *stream, void (*callback)(void *, TF_Status *),
                               void *argument) {
  TF_Status *status = tf.NewStatus();
  callback(argument, status);
  tf.DeleteStatus(status);
  return true;
}

static void ignore(void) {}

static uint64_t no_time(void *timer) { return 0; }

/* Registration */

static void create_executor(const SP_Platform *platform, SE_Holder *holder, TF_Status *status) {
  *(SP_StreamExecutor *)holder->content = (SP_StreamExecutor){
      sizeof(SP_StreamExecutor),
      .allocate = allocate,
      .deallocate = deallocate,
      .host_memory_allocate = allocate_on_host,
      .host_memory_deallocate = free_on_host,
      .get_allocator_stats = has_no_statistics,
      .device_memory_usage = report_room,
      .create_stream = create_handle,
      .destroy_stream = ignore,
      .create_stream_dependency = ignore,
      .get_stream_status = ignore,
      .create_event = create_handle,
      .destroy_event = ignore,
      .get_event_status = event_status,
      .record_event = ignore,
      .wait_for_event = ignore,
      .create_timer = create_handle,
      .destroy_timer = ignore,
      .start_timer = ignore,
      .stop_timer = ignore,
      .memcpy_dtoh = download_on,
      .memcpy_htod = upload_on,
      .memcpy_dtod = duplicate_on,
      .sync_memcpy_dtoh = download,
      .sync_memcpy_htod = upload,
      .sync_memcpy_dtod = duplicate,
      .block_host_for_event = wait_for,
      .block_host_until_done = wait_for,
      .synchronize_all_activity = synchronize,
      .mem_zero = fill_zeros,
      .memset = fill_bytes,
      .memset32 = fill_words,
      .host_callback = call_back,
  };
}

static _Thread_local bool hidden;

/* A Session that this thread makes meanwhile gets none. */
EXPORT void tfb_hide_devices(bool hide) { hidden = hide; }

static void count_devices(const SP_Platform *platform, int *count, TF_Status *status) {
  *count = hidden ? 0 : device_count;
}

static void create_device(const SP_Platform *platform, SE_CreateDeviceParams *params, TF_Status *status) {
  *params->device = (SP_Device){sizeof(SP_Device), .ordinal = params->ordinal, .hardware_name = hardware_name};
}

static void create_device_functions(const SP_Platform *platform, SE_Holder *holder, TF_Status *status) {
  *(SP_DeviceFns *)holder->content = (SP_DeviceFns){sizeof(SP_DeviceFns)};
}

static void create_timer_functions(const SP_Platform *platform, SE_Holder *functions, TF_Status *status) {
  *functions = (SE_Holder){sizeof *functions, .content = no_time};
}

EXPORT void SE_InitPlugin(SE_PlatformRegistrationParams *params, TF_Status *status) {
  *params->platform = (SP_Platform){sizeof(SP_Platform), .name = "TFBRIDGE", .type = "BRIDGE"};
  *params->platform_fns = (SP_PlatformFns){
      sizeof(SP_PlatformFns),
      .get_device_count = count_devices,
      .create_device = create_device,
      .destroy_device = ignore,
      .create_device_fns = create_device_functions,
      .destroy_device_fns = ignore,
      .create_stream_executor = create_executor,
      .destroy_stream_executor = ignore,
      .create_timer_fns = create_timer_functions,
      .destroy_timer_fns = ignore,
  };
  params->destroy_platform = params->destroy_platform_fns = ignore;
}
