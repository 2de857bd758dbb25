/* Modules, launches and graphs. A kernel computes only if the test sets stand_in_compute. */
#include "state.h"

#include <elf.h>

/* No size or stride is this large, so a parameter that is must be an address. */
#define LEAST_ADDRESS ((int64_t)1 << 40)

typedef struct {
  Handle handle;
  char *cubin;
  size_t cubin_size;
  int parameter_count, parameter_sizes[MOST_PARAMETERS];
  unsigned threads, shared_bytes;
} Module;

typedef struct {
  Module *module;
  unsigned blocks;
  int64_t parameters[MOST_PARAMETERS];
} Launch;

struct Graph {
  Handle handle;
  Launch *launches;
  size_t count;
};

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  int *attributes;
  unsigned attribute_count;
} Configuration;

EXPORTED void (*stand_in_compute)(const char *cubin, size_t size, unsigned blocks, const int64_t *parameters);
/* So many of the next captures break after their first launch, as if another thread had waited for the GPU. */
EXPORTED int stand_in_captures_to_break;

/* A kernel's .nv.info section is a list of attributes, of which those of format 4 have a body. */
static void read_attributes(Module *module, const uint8_t *at, const uint8_t *end) {
  enum { REQUIRED_THREADS = 0x10, PARAMETER = 0x17, LARGE_PARAMETER = 0x45 };
  for (; at < end; at += 4 + (at[0] == 4 ? at[2] | at[3] << 8 : 0)) {
    const uint32_t *body = (const uint32_t *)(at + 4);
    if (at[1] == REQUIRED_THREADS) module->threads = body[0];
    if ((at[1] != PARAMETER && at[1] != LARGE_PARAMETER) || module->parameter_count == MOST_PARAMETERS) continue;
    module->parameter_sizes[body[1] % MOST_PARAMETERS] = at[1] == PARAMETER ? body[2] >> 18 : body[2] & 0xffff;
    module->parameter_count++;
  }
}

ENTRY(cuModuleLoadData, Module **loaded, const char *cubin) {
  CALL_IN_CONTEXT;
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)cubin;
  if (strncmp(cubin, ELFMAG, SELFMAG) || header->e_machine != EM_CUDA) return misuse(INVALID_IMAGE, "not a cubin");
  int built = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  int chip = current_chip()->capability;
  /* From sm_90 on, Triton writes code for one architecture alone. */
  if (built != chip && !(built / 10 == 8 && chip / 10 == 8 && built < chip))
    return misuse(NO_BINARY_FOR_GPU, "a cubin for sm_%d on sm_%d", built, chip);

  Module *module = *loaded = new_handle(MODULE, sizeof(Module));
  size_t sections_end = header->e_shoff + header->e_shnum * header->e_shentsize;
  size_t segments_end = header->e_phoff + header->e_phnum * header->e_phentsize;
  module->cubin_size = sections_end > segments_end ? sections_end : segments_end;
  module->cubin = memcpy(malloc(module->cubin_size), cubin, module->cubin_size);
  module->shared_bytes = 48 << 10;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(cubin + header->e_shoff);
  for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
    const uint8_t *start = (const uint8_t *)cubin + section->sh_offset;
    if (!strcmp(cubin + sections[header->e_shstrndx].sh_offset + section->sh_name, ".nv.info.kernel"))
      read_attributes(module, start, start + section->sh_size);
  }
  return 0;
}

ENTRY(cuModuleUnload, Module *module) {
  CALL_IN_CONTEXT;
  TRY(check_handle(module, MODULE));
  module->handle.destroyed = true;
  return 0;
}

/* A module has one function, so one handle serves for both. */
ENTRY(cuModuleGetFunction, Module **function, Module *module, const char *name) {
  CALL_IN_CONTEXT;
  TRY(check_handle(module, MODULE));
  if (strcmp(name, "kernel") || !module->parameter_count) return misuse(NOT_FOUND, "no function %s", name);
  *function = module;
  return 0;
}

ENTRY(cuFuncSetAttribute, Module *function, int attribute, int bytes) {
  CALL_IN_CONTEXT;
  TRY(check_handle(function, MODULE));
  if (attribute != 8) return misuse(INVALID_VALUE, "the stand-in knows only MAX_DYNAMIC_SHARED_SIZE_BYTES");
  if (bytes > current_chip()->shared_kilobytes << 10)
    return misuse(INVALID_VALUE, "%d bytes of shared memory are more than the chip has", bytes);
  function->shared_bytes = bytes;
  return 0;
}

static int check_configuration(const Configuration *c, const Module *function) {
  enum { OVERLAPPING = 6 };
  unsigned threads = c->block[0] * c->block[1] * c->block[2];
  if (!c->grid[0] || c->grid[0] > INT32_MAX || c->grid[1] != 1 || c->grid[2] != 1)
    return misuse(INVALID_VALUE, "a grid of %u by %u by %u", c->grid[0], c->grid[1], c->grid[2]);
  if (threads != function->threads) return misuse(INVALID_VALUE, "%u threads, not %u", threads, function->threads);
  if (c->shared_bytes > function->shared_bytes)
    return misuse(INVALID_VALUE, "%u bytes of shared memory are more than the function may use", c->shared_bytes);
  if (c->attribute_count && c->attributes[0] == OVERLAPPING && current_chip()->capability < 90)
    return misuse(NOT_SUPPORTED, "launches cannot overlap on this chip");
  return 0;
}

static int use_parameters(const Launch *launch, Stream *stream) {
  TRY(check_handle(launch->module, MODULE));
  for (int i = 0; i < launch->module->parameter_count; i++)
    if (launch->parameters[i] >= LEAST_ADDRESS) TRY(use_in_kernel(launch->parameters[i], 0, stream));
  return 0;
}

static int capture(const Launch *launch, Stream *stream) {
  Graph *graph = stream->capture;
  if (!pthread_equal(stream->capturer, pthread_self()))
    return misuse(CAPTURE_WRONG_THREAD, "a launch into another thread's capture");
  if (stream->broken) return CAPTURE_INVALIDATED;
  TRY(use_parameters(launch, NULL));
  graph->launches = realloc(graph->launches, (graph->count + 1) * sizeof(Launch));
  graph->launches[graph->count++] = *launch;
  if (stand_in_captures_to_break) stream->broken = stand_in_captures_to_break--;
  return 0;
}

/* Outside the driver's lock, since the test's function needs Python's. */
static void compute(const Launch *launch) {
  if (stand_in_compute)
    stand_in_compute(launch->module->cubin, launch->module->cubin_size, launch->blocks, launch->parameters);
}

ENTRY(cuLaunchKernelEx, const Configuration *configuration, Module *function, void **parameters, void **extra) {
  Launch launch = {function, configuration->grid[0]};
  {
    CALL_IN_CONTEXT;
    Stream *stream;
    TRY(check_handle(function, MODULE));
    TRY(check_configuration(configuration, function));
    for (int i = 0; i < function->parameter_count; i++)
      launch.parameters[i] = function->parameter_sizes[i] == 8 ? *(int64_t *)parameters[i] : *(int32_t *)parameters[i];
    TRY(find_stream(configuration->stream, &stream));
    if (stream->capture) return capture(&launch, stream);
    TRY(start_step(stream, &stream));
    TRY(use_parameters(&launch, stream));
  }
  compute(&launch);
  return 0;
}

/* Graphs with conditional nodes begin here. The stand-in has none, so the host watches each turn of a loop. */
ENTRY(cuGraphCreate, Graph **graph, unsigned flags) {
  CALL_IN_CONTEXT;
  return NOT_SUPPORTED;
}

ENTRY(cuStreamBeginCapture, void *handle, int mode) {
  CALL_IN_CONTEXT;
  Stream *stream;
  if ((uintptr_t)handle <= 1) return misuse(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  TRY(find_stream(handle, &stream));
  if (stream->capture) return misuse(ILLEGAL_STATE, "the stream is being captured already");
  stream->capture = new_handle(GRAPH, sizeof(Graph));
  stream->capturer = pthread_self();
  stream->broken = false;
  return 0;
}

ENTRY(cuStreamEndCapture, void *handle, Graph **graph) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(find_stream(handle, &stream));
  if (!stream->capture) return misuse(ILLEGAL_STATE, "the stream is not being captured");
  if (!pthread_equal(stream->capturer, pthread_self()))
    return misuse(CAPTURE_WRONG_THREAD, "the end of another thread's capture");
  *graph = stream->broken ? NULL : stream->capture;
  stream->capture = NULL;
  return stream->broken ? CAPTURE_INVALIDATED : 0;
}

ENTRY(cuGraphInstantiateWithFlags, Graph **executable, Graph *graph, uint64_t flags) {
  CALL_IN_CONTEXT;
  TRY(check_handle(graph, GRAPH));
  *executable = new_handle(EXECUTABLE, sizeof(Graph));
  (*executable)->launches = graph->launches;
  (*executable)->count = graph->count;
  return 0;
}

ENTRY(cuGraphLaunch, Graph *executable, void *handle) {
  {
    CALL_IN_CONTEXT;
    Stream *stream;
    TRY(check_handle(executable, EXECUTABLE));
    TRY(start_step(handle, &stream));
    for (size_t i = 0; i < executable->count; i++) TRY(use_parameters(&executable->launches[i], stream));
  }
  for (size_t i = 0; i < executable->count; i++) compute(&executable->launches[i]);
  return 0;
}

ENTRY(cuGraphDestroy, Graph *graph) {
  CALL_IN_CONTEXT;
  TRY(check_handle(graph, GRAPH));
  graph->handle.destroyed = true;
  return 0;
}

ENTRY(cuGraphExecDestroy, Graph *executable) {
  CALL_IN_CONTEXT;
  TRY(check_handle(executable, EXECUTABLE));
  executable->handle.destroyed = true;
  return 0;
}
