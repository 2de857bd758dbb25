/* The GPUs, whose compute capabilities STAND_IN_CHIPS lists as in "75,89", and their contexts. */
#include "state.h"

static const Chip CHIPS[] = {
    {75, 40, 64, 1024, 4, 16, 1590000, 5001000, 256, "T4"},
    {80, 108, 163, 2048, 40, 40, 1410000, 1215000, 5120, "A100"},
    {86, 72, 99, 1536, 6, 24, 1695000, 6251000, 384, "A10"},
    {89, 58, 99, 1536, 48, 24, 2040000, 6251000, 192, "L4"},
    {90, 132, 227, 2048, 50, 80, 1980000, 2619000, 5120, "H100"},
    {100, 148, 227, 2048, 126, 180, 1965000, 3996000, 7680, "B200"},
    {120, 170, 99, 1536, 96, 32, 2407000, 14001000, 512, "RTX 5090"},
};

static const Chip *chips[MOST_GPUS];
static int gpu_count = -1;
static Handle contexts[MOST_GPUS];
static __thread Handle *current;

/* A bit for each GPU. */
EXPORTED int stand_in_probed, stand_in_opened;

int current_gpu(void) { return current ? current->gpu : -1; }
const Chip *current_chip(void) { return chips[current->gpu]; }
int check_context(void) { return current ? 0 : misuse(INVALID_CONTEXT, "no context is current on this thread"); }
static int check_started(void) { return gpu_count < 0 ? misuse(NOT_INITIALIZED, "called before cuInit") : 0; }

static int probe(int gpu) {
  TRY(check_started());
  if (gpu < 0 || gpu >= gpu_count) return misuse(INVALID_DEVICE, "there is no GPU %d", gpu);
  stand_in_probed |= 1 << gpu;
  return 0;
}

ENTRY(cuInit, unsigned flags) {
  CALL;
  gpu_count = 0;
  for (char *rest = getenv("STAND_IN_CHIPS"); rest && *rest && gpu_count < MOST_GPUS; rest += *rest != 0) {
    long capability = strtol(rest, &rest, 10);
    for (size_t i = 0; i < COUNT(CHIPS); i++)
      if (CHIPS[i].capability == capability) chips[gpu_count++] = &CHIPS[i];
  }
  return gpu_count ? 0 : NO_DEVICE;
}

ENTRY(cuDeviceGetCount, int *count) {
  CALL;
  *count = gpu_count;
  return check_started();
}

ENTRY(cuDeviceGet, int *device, int gpu) {
  CALL;
  *device = gpu;
  return probe(gpu);
}

ENTRY(cuDeviceGetName, char *name, int size, int gpu) {
  CALL;
  TRY(probe(gpu));
  snprintf(name, size, "Stand-in %s", chips[gpu]->name);
  return 0;
}

ENTRY(cuDeviceGetAttribute, int *value, int attribute, int gpu) {
  CALL;
  TRY(probe(gpu));
  const Chip *chip = chips[gpu];
  int reserved_kilobytes = chip->capability >= 80;
  switch (attribute) {
    case 1: *value = 1024; break;     /* MAX_THREADS_PER_BLOCK */
    case 8: *value = 48 << 10; break; /* MAX_SHARED_MEMORY_PER_BLOCK */
    case 10: *value = 32; break;      /* WARP_SIZE */
    case 12:                          /* MAX_REGISTERS_PER_BLOCK, and _PER_MULTIPROCESSOR */
    case 82: *value = 1 << 16; break;
    case 13: *value = chip->kilohertz; break;
    case 16: *value = chip->multiprocessors; break;
    case 36: *value = chip->memory_kilohertz; break;
    case 37: *value = chip->bus_bits; break;
    case 38: *value = chip->cache_megabytes << 20; break;
    case 39: *value = chip->threads_per_multiprocessor; break;
    case 75: *value = chip->capability / 10; break;
    case 76: *value = chip->capability % 10; break;
    case 81: *value = (chip->shared_kilobytes + reserved_kilobytes) << 10; break;
    case 97: *value = chip->shared_kilobytes << 10; break;
    default: return misuse(INVALID_VALUE, "the stand-in lacks attribute %d", attribute);
  }
  return 0;
}

ENTRY(cuDevicePrimaryCtxRetain, Handle **context, int gpu) {
  CALL;
  TRY(probe(gpu));
  stand_in_opened |= 1 << gpu;
  contexts[gpu] = (Handle){CONTEXT, gpu};
  *context = &contexts[gpu];
  return 0;
}

ENTRY(cuCtxGetCurrent, Handle **context) {
  CALL;
  *context = current;
  return check_started();
}

ENTRY(cuCtxSetCurrent, Handle *context) {
  CALL;
  if (context && (context < contexts || context >= contexts + MOST_GPUS))
    return misuse(INVALID_CONTEXT, "no such context");
  current = context;
  return 0;
}
