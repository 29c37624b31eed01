/* The reference for the timed loop: plain_loop LIBRARY MODEL RUNS prints the median nanoseconds of Y = X + 1 at 10x10.
   The slot numbers come from ortperf's table, as -D flags. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef void *(*Call)();
#define CALL(slot, ...) if (api[slot](__VA_ARGS__)) return fprintf(stderr, #slot " failed\n"), 1

static int64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  Call *base = ((Call)dlsym(dlopen(argv[1], RTLD_NOW), "OrtGetApiBase"))();
  Call *api = base[0](20);
  void *env, *options, *session, *memory, *run_options, *x, *y = NULL;
  static float data[100];
  int64_t shape[] = {10, 10};
  const char *input = "X", *output = "Y";
  int runs = atoi(argv[3]), *times = malloc(runs * sizeof(int));
  CALL(CreateEnvWithCustomLogger, puts, NULL, 4, "plain", &env);
  CALL(CreateSessionOptions, &options);
  CALL(SetIntraOpNumThreads, options, 1);
  CALL(CreateSession, env, argv[2], options, &session);
  CALL(CreateRunOptions, &run_options);
  CALL(CreateCpuMemoryInfo, 0, 0, &memory);
  CALL(CreateTensorWithDataAsOrtValue, memory, data, sizeof data, shape, (size_t)2, 1, &x);
  for (int run = -runs; run < runs; run++) {
    int64_t start = now();
    CALL(Run, session, run_options, &input, &x, (size_t)1, &output, (size_t)1, &y);
    int64_t end = now();
    if (run >= 0) times[run] = end - start;
  }
  qsort(times, runs, sizeof(int), ascending);
  printf("%d\n", times[runs / 2]);
  return 0;
}
