/* What the parts of the stand-in libcuda share. It does all work at once, and checks how it was asked. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ALREADY_REGISTERED = 712,
  NOT_REGISTERED = 713,
  NOT_SUPPORTED = 801,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_WRONG_THREAD = 908,
};

enum { MOST_GPUS = 8, MOST_STREAMS = 64, MOST_PARAMETERS = 512 };

/* A handle is never given out twice, so a destroyed one stays recognisable. */
typedef enum { CONTEXT = 0x57a0d100, STREAM, EVENT, POOL, MODULE, GRAPH, EXECUTABLE } Kind;
typedef struct {
  Kind kind;
  int gpu;
  bool destroyed;
} Handle;

/* How much of each stream's work is known to come before some point. */
typedef struct {
  uint64_t steps[MOST_STREAMS];
} Clock;

typedef struct Graph Graph;
typedef struct {
  Handle handle;
  int number;
  Clock clock;
  Graph *capture;
  pthread_t capturer;
  bool broken;
} Stream;

typedef struct {
  int capability, multiprocessors, shared_kilobytes, threads_per_multiprocessor;
  int cache_megabytes, memory_gigabytes, kilohertz, memory_kilohertz, bus_bits;
  const char *name;
} Chip;

/* calls.c */
int begin_call(const char *name);
void end_call(int *unused);
int misuse(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *new_handle(Kind kind, size_t size);
int check_handle(const void *handle, Kind kind);

#define TRY(step)                \
  do {                           \
    int error_ = (step);         \
    if (error_) return error_;   \
  } while (0)

/* Opens an entry point: holds the driver's lock until the block ends, and returns an injected failure. */
#define CALL                                                                 \
  int injected_ __attribute__((cleanup(end_call))) = begin_call(__func__); \
  TRY(injected_)
#define CALL_IN_CONTEXT \
  CALL;                 \
  TRY(check_context())

/* Defines an entry point, and lists it for cuGetProcAddress. */
void list_entry(const char *name, void *function);
#define ENTRY(name, ...)                                                                  \
  static int name(__VA_ARGS__);                                                           \
  __attribute__((constructor)) static void list_##name(void) { list_entry(#name, name); } \
  static int name(__VA_ARGS__)

/* gpus.c */
int check_context(void);
int current_gpu(void);
const Chip *current_chip(void);

/* streams.c */
int find_stream(void *handle, Stream **stream);
int start_step(void *handle, Stream **stream);
bool comes_before(const Clock *earlier, const Clock *later);
bool host_has_waited_for(const Clock *clock);

/* memory.c */
bool is_device_address(uint64_t address);
int use_device_memory(uint64_t address, size_t size, Stream *stream);
int use_in_kernel(uint64_t address, size_t size, Stream *stream);
