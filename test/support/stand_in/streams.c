/* Streams and events. Their clocks say which work a real GPU would have had to finish first. */
#include "state.h"

typedef struct {
  Handle handle;
  Clock clock;
  bool recorded, timed;
  uint64_t moment;
} Event;

static Stream *streams[MOST_STREAMS], *legacy[MOST_GPUS];
static int stream_count;
static Clock host;
static uint64_t steps_taken;

static void merge(Clock *into, const Clock *from) {
  for (int i = 0; i < stream_count; i++)
    if (into->steps[i] < from->steps[i]) into->steps[i] = from->steps[i];
}

bool comes_before(const Clock *earlier, const Clock *later) {
  for (int i = 0; i < stream_count; i++)
    if (earlier->steps[i] > later->steps[i]) return false;
  return true;
}

bool host_has_waited_for(const Clock *clock) { return comes_before(clock, &host); }

static int new_stream(Stream **stream) {
  if (stream_count == MOST_STREAMS) return misuse(OUT_OF_MEMORY, "too many streams");
  *stream = streams[stream_count] = new_handle(STREAM, sizeof(Stream));
  (*stream)->number = stream_count++;
  return 0;
}

int find_stream(void *handle, Stream **stream) {
  if ((uintptr_t)handle > 1) return check_handle(*stream = handle, STREAM);
  if (!legacy[current_gpu()]) TRY(new_stream(&legacy[current_gpu()]));
  *stream = legacy[current_gpu()];
  return 0;
}

/* For work that is done now. Only launches may be captured. */
int start_step(void *handle, Stream **found) {
  TRY(find_stream(handle, found));
  Stream *stream = *found;
  if (stream->capture) {
    stream->broken = true;
    return misuse(CAPTURE_UNSUPPORTED, "not allowed on a stream that is being captured");
  }
  merge(&stream->clock, &host);
  stream->clock.steps[stream->number]++;
  steps_taken++;
  return 0;
}

ENTRY(cuStreamCreate, Stream **stream, unsigned non_blocking) {
  CALL_IN_CONTEXT;
  if (!non_blocking) return misuse(NOT_SUPPORTED, "the stand-in lacks streams that wait for the default one");
  return new_stream(stream);
}

ENTRY(cuStreamDestroy, Stream *stream) {
  CALL_IN_CONTEXT;
  TRY(check_handle(stream, STREAM));
  stream->handle.destroyed = true;
  return 0;
}

ENTRY(cuStreamSynchronize, void *handle) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(start_step(handle, &stream));
  merge(&host, &stream->clock);
  return 0;
}

/* It breaks any capture. Another thread cannot know of one, so only the capturing thread is to blame. */
ENTRY(cuCtxSynchronize, void) {
  CALL_IN_CONTEXT;
  int error = 0;
  for (int i = 0; i < stream_count; i++) {
    Stream *stream = streams[i];
    if (stream->handle.gpu != current_gpu()) continue;
    merge(&host, &stream->clock);
    if (!stream->capture) continue;
    stream->broken = true;
    error = CAPTURE_UNSUPPORTED;
    if (pthread_equal(stream->capturer, pthread_self())) misuse(error, "not allowed during this thread's capture");
  }
  return error;
}

ENTRY(cuEventCreate, Event **event, unsigned flags) {
  CALL_IN_CONTEXT;
  *event = new_handle(EVENT, sizeof(Event));
  (*event)->timed = !(flags & 2);
  return 0;
}

ENTRY(cuEventDestroy, Event *event) {
  CALL_IN_CONTEXT;
  TRY(check_handle(event, EVENT));
  event->handle.destroyed = true;
  return 0;
}

ENTRY(cuEventRecord, Event *event, void *handle) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(check_handle(event, EVENT));
  TRY(start_step(handle, &stream));
  event->clock = stream->clock;
  event->recorded = true;
  event->moment = steps_taken;
  return 0;
}

ENTRY(cuStreamWaitEvent, void *handle, Event *event, unsigned flags) {
  CALL_IN_CONTEXT;
  Stream *stream;
  TRY(check_handle(event, EVENT));
  if (!event->recorded) return misuse(INVALID_VALUE, "the event was never recorded");
  TRY(start_step(handle, &stream));
  merge(&stream->clock, &event->clock);
  return 0;
}

/* Like the slowest GPU, this one has finished only what was waited for. */
ENTRY(cuEventQuery, Event *event) {
  CALL_IN_CONTEXT;
  TRY(check_handle(event, EVENT));
  return host_has_waited_for(&event->clock) ? 0 : NOT_READY;
}

ENTRY(cuEventSynchronize, Event *event) {
  CALL_IN_CONTEXT;
  TRY(check_handle(event, EVENT));
  merge(&host, &event->clock);
  return 0;
}

ENTRY(cuEventElapsedTime, float *milliseconds, Event *start, Event *end) {
  CALL_IN_CONTEXT;
  TRY(check_handle(start, EVENT));
  TRY(check_handle(end, EVENT));
  if (!start->timed || !end->timed || !start->recorded || !end->recorded)
    return misuse(INVALID_HANDLE, "an event has no time");
  if (!host_has_waited_for(&end->clock)) return misuse(NOT_READY, "nobody waited for the event");
  *milliseconds = 0.1f * (end->moment - start->moment);
  return 0;
}

EXPORTED int stand_in_open_captures(void) {
  int open = 0;
  for (int i = 0; i < stream_count; i++) open += streams[i]->capture != NULL;
  return open;
}

EXPORTED int stand_in_busy_streams(void) {
  int busy = 0;
  for (int i = 0; i < stream_count; i++) busy += !host_has_waited_for(&streams[i]->clock);
  return busy;
}
