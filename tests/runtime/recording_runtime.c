/* A stand-in for a runtime built with every provider. It writes the provider calls it gets to the file $CALLS and passes
   everything else to the real library, $REAL_RUNTIME. The slot numbers come from ortperf's table, as -D flags. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *(*Call)();
static Call table[1000], *real, *real_base;

static void *say(const char *format, ...) {
  FILE *file = fopen(getenv("CALLS"), "a");
  va_list rest;
  va_start(rest, format);
  vfprintf(file, format, rest);
  va_end(rest);
  fclose(file);
  return NULL;
}

static void *say_all(const char *what, char **keys, char **values, size_t count) {
  say("%s", what);
  for (size_t i = 0; i < count; i++) say(" %s=%s", keys[i], values[i]);
  return say("\n");
}

static const char *names[] = {"CPU", "CUDA", "Tensorrt", "NvTensorRTRTX", "OpenVINO", "Dnnl", "ACL", "ArmNN", "Dml",
                              "CoreML", "Nnapi", "QNN", "SNPE", "VSINPU", "MIGraphX", "ROCM", "Xnnpack", "VitisAI"};
static void *available(const char ***out, int *count) { return *out = names, *count = sizeof names / sizeof *names, NULL; }
static void *nothing(void) { return NULL; }
static void *by_name(void *s, char *name, char **k, char **v, size_t n) { return say_all(name, k, v, n); }
static void *openvino(void *s, char **k, char **v, size_t n) { return say_all("OpenVINO", k, v, n); }
static void *vitis(void *s, char **k, char **v, size_t n) { return say_all("VitisAI", k, v, n); }
#define CREATE(name) static void *create_##name(char **out) { return *out = #name, NULL; }
CREATE(CUDA) CREATE(TensorRT) CREATE(Dnnl) CREATE(ROCM)
static void *update(char *holder, char **k, char **v, size_t n) { return say_all(holder, k, v, n); }
static void *append(void *s, char *holder) { return say("append %s\n", holder); }
static void *pointer(char *holder, char *key, void *value) { return say("%s %s\n", holder, key); }

static void *arena(char **keys, size_t *values, size_t count, void **out) {
  for (size_t i = 0; i < count; i++) say("arena %s=%zu\n", keys[i], values[i]);
  return real[CreateArenaCfgV2](keys, values, count, out);
}

#define TEXTS(slot) static void *on_##slot(void *o, char *k, char *v) { return say("%s=%s\n", k, v), real[slot](o, k, v); }
#define NUMBER(slot) static void *on_##slot(void *o, int n) { return say(#slot " %d\n", n), real[slot](o, n); }
#define PLAIN(slot) static void *on_##slot(void *o) { return say(#slot "\n"), real[slot](o); }
TEXTS(AddSessionConfigEntry) TEXTS(AddRunConfigEntry)
NUMBER(SetInterOpNumThreads) NUMBER(SetSessionExecutionMode)
PLAIN(DisableMemPattern) PLAIN(DisableCpuMemArena) PLAIN(DisableTelemetryEvents) PLAIN(SynchronizeBoundOutputs)

static void *from_bytes(void *env, void *bytes, size_t size, void *options, void **out) {
  return say("CreateSessionFromArray\n"), real[CreateSessionFromArray](env, bytes, size, options, out);
}

void *OrtSessionOptionsAppendExecutionProvider_ACL(void *s, bool fast) { return say("ACL %d\n", fast); }
void *OrtSessionOptionsAppendExecutionProvider_ArmNN(void *s, int arena) { return say("ArmNN %d\n", arena); }
void *OrtSessionOptionsAppendExecutionProvider_Nnapi(void *s, unsigned flags) { return say("Nnapi %u\n", flags); }
void *OrtSessionOptionsAppendExecutionProvider_VSINPU(void *s) { return say("VSINPU\n"); }

static void *get_api(unsigned version) {
  real = real_base[0](version);
  memcpy(table, real, (LAST_SLOT + 1) * sizeof(Call));
#define SET(slot, function) table[slot] = (Call)function;
#define HOLDER(name, suffix) SET(Create##name##ProviderOptions, create_##name) SET(Update##name##ProviderOptions, update) \
  SET(Release##name##ProviderOptions, nothing) SET(SessionOptionsAppendExecutionProvider_##suffix, append)
#define WATCH(slot) table[slot] = (Call)on_##slot;
  HOLDER(CUDA, CUDA_V2) HOLDER(TensorRT, TensorRT_V2) HOLDER(Dnnl, Dnnl) HOLDER(ROCM, ROCM)
  SET(GetAvailableProviders, available) SET(ReleaseAvailableProviders, nothing)
  SET(SessionOptionsAppendExecutionProvider, by_name) SET(SessionOptionsAppendExecutionProvider_OpenVINO_V2, openvino)
  SET(SessionOptionsAppendExecutionProvider_VitisAI, vitis) SET(CreateSessionFromArray, from_bytes)
  SET(CreateArenaCfgV2, arena) SET(UpdateCUDAProviderOptionsWithValue, pointer)
  WATCH(AddSessionConfigEntry) WATCH(AddRunConfigEntry) WATCH(SetInterOpNumThreads) WATCH(SetSessionExecutionMode)
  WATCH(DisableMemPattern) WATCH(DisableCpuMemArena) WATCH(DisableTelemetryEvents) WATCH(SynchronizeBoundOutputs)
  return table;
}

void *OrtGetApiBase(void) {
  static Call base[2];
  real_base = ((Call)dlsym(dlopen(getenv("REAL_RUNTIME"), RTLD_NOW), "OrtGetApiBase"))();
  base[0] = (Call)get_api, base[1] = real_base[1];
  return base;
}
