/* Device memory, which is the host's with no address used twice; page-locked memory; and copies. */
#include "state.h"

#include <sys/mman.h>

#define ARENA_BYTES ((size_t)64 << 30)
enum { PAGE = 4096, POISON = 0xff };

typedef struct {
  uint64_t start;
  size_t size;
  int gpu;
  bool freed;
  Clock made, used;
} Block;

static uint64_t arena, arena_end;
static Block *blocks, locked[1024];
static size_t block_count, locked_count, held[MOST_GPUS];

static size_t capacity(void) { return (size_t)current_chip()->memory_gigabytes << 30; }
static size_t whole_pages(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }
bool is_device_address(uint64_t address) { return arena <= address && address < arena_end; }

static Block *block_at(uint64_t address) {
  if (!is_device_address(address)) return NULL;
  size_t low = 0, high = block_count;
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    if (blocks[middle].start <= address) low = middle;
    else high = middle;
  }
  return &blocks[low];
}

static void note_use(Block *block, const Stream *stream) {
  block->used.steps[stream->number] = stream->clock.steps[stream->number];
}

int use_device_memory(uint64_t address, size_t size, Stream *stream) {
  Block *block = block_at(address);
  if (!block || address + size > block->start + block->size)
    return misuse(INVALID_VALUE, "%zu bytes at %#lx lie outside every allocation", size, address);
  if (block->freed) return misuse(INVALID_VALUE, "%#lx is used after it was freed", address);
  if (block->gpu != current_gpu()) return misuse(INVALID_VALUE, "%#lx belongs to another GPU", address);
  if (!stream) return 0;
  if (!comes_before(&block->made, &stream->clock))
    return misuse(INVALID_VALUE, "the stream has not waited for the allocation");
  note_use(block, stream);
  return 0;
}

ENTRY(cuMemPoolCreate, Handle **pool, const int *properties) {
  CALL_IN_CONTEXT;
  int gpu = properties[3];
  if (gpu != current_gpu()) return misuse(INVALID_VALUE, "wrong context for a pool on GPU %d", gpu);
  *pool = new_handle(POOL, sizeof(Handle));
  return 0;
}

ENTRY(cuMemPoolSetAttribute, Handle *pool, int attribute, void *value) {
  CALL_IN_CONTEXT;
  return check_handle(pool, POOL);
}

ENTRY(cuMemPoolTrimTo, Handle *pool, size_t kept) {
  CALL_IN_CONTEXT;
  return check_handle(pool, POOL);
}

ENTRY(cuMemGetInfo, size_t *available, size_t *total) {
  CALL_IN_CONTEXT;
  *total = capacity();
  *available = capacity() - held[current_gpu()];
  return 0;
}

ENTRY(cuMemAllocFromPoolAsync, uint64_t *address, size_t size, Handle *pool, void *handle) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(check_handle(pool, POOL));
  TRY(start_step(handle, &stream));
  if (!arena) arena = arena_end = (uint64_t)mmap(NULL, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (held[current_gpu()] + size > capacity() || arena_end + size + 2 * PAGE > arena + ARENA_BYTES ||
      mprotect((void *)arena_end, whole_pages(size), PROT_READ | PROT_WRITE))
    return OUT_OF_MEMORY;
  blocks = realloc(blocks, (block_count + 1) * sizeof(Block));
  blocks[block_count++] = (Block){arena_end, size, current_gpu(), .made = stream->clock};
  memset((void *)arena_end, POISON, size);
  *address = arena_end;
  arena_end += whole_pages(size) + PAGE;
  held[current_gpu()] += size;
  return 0;
}

ENTRY(cuMemFreeAsync, uint64_t address, void *handle) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(start_step(handle, &stream));
  TRY(use_device_memory(address, 0, stream));
  Block *block = block_at(address);
  if (block->start != address) return misuse(INVALID_VALUE, "%#lx is not the start of an allocation", address);
  if (!comes_before(&block->used, &stream->clock)) return misuse(INVALID_VALUE, "another stream may still use it");
  block->freed = true;
  held[block->gpu] -= block->size;
  madvise((void *)address, whole_pages(block->size), MADV_DONTNEED);
  return 0;
}

ENTRY(cuPointerGetAttribute, int *value, int attribute, uint64_t address) {
  CALL;
  if (attribute != 9) return misuse(INVALID_VALUE, "the stand-in knows only a pointer's DEVICE_ORDINAL");
  Block *block = block_at(address);
  if (!block || block->freed) return INVALID_VALUE;
  *value = block->gpu;
  return 0;
}

static Block *locked_overlap(uint64_t address, size_t size) {
  for (Block *range = locked; range < locked + locked_count; range++)
    if (address < range->start + range->size && range->start < address + size) return range;
  return NULL;
}

ENTRY(cuMemHostRegister, uint64_t address, size_t size, unsigned flags) {
  CALL_IN_CONTEXT;
  if (locked_overlap(address, size)) return ALREADY_REGISTERED;
  if (locked_count == COUNT(locked)) return OUT_OF_MEMORY;
  locked[locked_count++] = (Block){address, size};
  return 0;
}

ENTRY(cuMemHostUnregister, uint64_t address) {
  CALL_IN_CONTEXT;
  Block *range = locked_overlap(address, 1);
  if (!range || range->start != address) return misuse(NOT_REGISTERED, "%#lx is not page-locked", address);
  if (!host_has_waited_for(&range->used)) return misuse(INVALID_VALUE, "a copy may still use these pages");
  *range = locked[--locked_count];
  return 0;
}

static int use_host_memory(uint64_t address, size_t size, Stream *stream) {
  if (is_device_address(address)) return misuse(INVALID_VALUE, "%#lx is not on the host", address);
  Block *range = locked_overlap(address, size);
  if (!range) return 0;
  if (address < range->start || address + size > range->start + range->size)
    return misuse(INVALID_VALUE, "only a part of the host's side is page-locked");
  note_use(range, stream);
  return 0;
}

typedef int Use(uint64_t address, size_t size, Stream *stream);

static int copy(Use *use_target, uint64_t target, Use *use_source, uint64_t source, size_t size, void *handle) {
  Stream *stream;
  TRY(start_step(handle, &stream));
  TRY(use_target(target, size, stream));
  TRY(use_source(source, size, stream));
  memmove((void *)target, (void *)source, size);
  return 0;
}

ENTRY(cuMemcpyHtoDAsync, uint64_t target, uint64_t source, size_t size, void *stream) {
  CALL_IN_CONTEXT;
  return copy(use_device_memory, target, use_host_memory, source, size, stream);
}

ENTRY(cuMemcpyDtoHAsync, uint64_t target, uint64_t source, size_t size, void *stream) {
  CALL_IN_CONTEXT;
  return copy(use_host_memory, target, use_device_memory, source, size, stream);
}

ENTRY(cuMemcpyDtoDAsync, uint64_t target, uint64_t source, size_t size, void *stream) {
  CALL_IN_CONTEXT;
  return copy(use_device_memory, target, use_device_memory, source, size, stream);
}

ENTRY(cuMemsetD8Async, uint64_t target, unsigned char byte, size_t size, void *handle) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(start_step(handle, &stream));
  TRY(use_device_memory(target, size, stream));
  memset((void *)target, byte, size);
  return 0;
}

EXPORTED bool stand_in_is_locked(uint64_t address, size_t size) { return locked_overlap(address, size); }

/* A kernel can reach page-locked memory too. */
int use_in_kernel(uint64_t address, size_t size, Stream *stream) {
  return locked_overlap(address, 1) ? 0 : use_device_memory(address, size, stream);
}

/* For whoever computes a kernel's result, to check each of its loads and stores. */
EXPORTED int stand_in_kernel_access(uint64_t address, size_t size) {
  CALL_IN_CONTEXT;
  return use_in_kernel(address, size, NULL);
}
