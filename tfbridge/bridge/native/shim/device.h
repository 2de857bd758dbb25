/* The device BRIDGE: what its two files share, and the structs of TensorFlow's stream executor interface. */
#ifndef TFBRIDGE_DEVICE_H
#define TFBRIDGE_DEVICE_H

#include "shim.h"

extern PyObject _Py_NoneStruct;
#define Py_None (&_Py_NoneStruct)
int PyArg_ParseTuple(PyObject *, const char *, ...);

enum { TF_FAILED_PRECONDITION = 9, SE_EVENT_COMPLETE = 3 };

/* A callback whose arguments we never look at. */
typedef void Ignored(void);

typedef struct {
  size_t struct_size;
  void *ext, *opaque;
  uint64_t size, payload;
} SP_DeviceMemoryBase;

typedef struct {
  size_t struct_size;
  void *ext;
  int32_t ordinal;
  void *device_handle;
  const char *hardware_name, *device_vendor, *pci_bus_id;
} SP_Device;

typedef struct {
  size_t struct_size;
  void *ext;
  int32_t ordinal;
  SP_Device *device;
} SE_CreateDeviceParams;

/* SE_CreateDeviceFnsParams, SE_CreateStreamExecutorParams and SP_TimerFns all have this form. */
typedef struct {
  size_t struct_size;
  void *ext, *content;
} SE_Holder;

typedef struct {
  size_t struct_size;
  void *ext, *get_numa_node, *get_memory_bandwidth, *get_gflops;
} SP_DeviceFns;

typedef struct {
  size_t struct_size;
  void *ext;
  void *allocate, *deallocate, *host_memory_allocate, *host_memory_deallocate;
  void *unified_memory_allocate, *unified_memory_deallocate, *get_allocator_stats, *device_memory_usage;
  void *create_stream, *destroy_stream, *create_stream_dependency, *get_stream_status;
  void *create_event, *destroy_event, *get_event_status, *record_event, *wait_for_event;
  void *create_timer, *destroy_timer, *start_timer, *stop_timer;
  void *memcpy_dtoh, *memcpy_htod, *memcpy_dtod, *sync_memcpy_dtoh, *sync_memcpy_htod, *sync_memcpy_dtod;
  void *block_host_for_event, *block_host_until_done, *synchronize_all_activity;
  void *mem_zero, *memset, *memset32, *host_callback;
} SP_StreamExecutor;

typedef struct {
  size_t struct_size;
  void *ext;
  const char *name, *type;
  unsigned char supports_unified_memory, use_bfc_allocator, force_memory_growth;
} SP_Platform;

typedef struct {
  size_t struct_size;
  void *ext;
  void *get_device_count, *create_device, *destroy_device, *create_device_fns, *destroy_device_fns;
  void *create_stream_executor, *destroy_stream_executor, *create_timer_fns, *destroy_timer_fns;
} SP_PlatformFns;

typedef struct {
  size_t struct_size;
  void *ext;
  int32_t major_version, minor_version, patch_version;
  SP_Platform *platform;
  SP_PlatformFns *platform_fns;
  Ignored *destroy_platform, *destroy_platform_fns;
} SE_PlatformRegistrationParams;

/* device.c */

/* A new reference to the pair (block, offset), or to (None, address) for host memory. Needs the GIL. */
EXPORT PyObject *tfb_locate(const void *address);

void copy_on_device(void *to, const void *from, uint64_t size, TF_Status *status);

#endif
