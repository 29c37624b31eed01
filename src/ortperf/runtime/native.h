/* What the Cython modules need from the operating system: a clock, sleep, atomics, a stop signal and the float mode. */
#ifndef ORTPERF_NATIVE_H
#define ORTPERF_NATIVE_H

#include <signal.h>
#include <stdint.h>

#ifdef _WIN32
#include <windows.h>

static inline int64_t now_ns(void) {
  static LARGE_INTEGER rate;
  LARGE_INTEGER ticks;
  if (!rate.QuadPart) QueryPerformanceFrequency(&rate);
  QueryPerformanceCounter(&ticks);
  return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

static inline int64_t fetch_add(volatile int64_t *at, int64_t step) { return InterlockedExchangeAdd64(at, step); }

#define WAKING_NS 16000000 /* How late a sleep may end. */
static inline void sleep_ns(int64_t span) { Sleep((DWORD)(span / 1000000)); }

#else
#include <time.h>

static inline int64_t now_ns(void) {
#ifdef __APPLE__
  return (int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW);
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#endif
}

static inline int64_t fetch_add(volatile int64_t *at, int64_t step) {
  return __atomic_fetch_add(at, step, __ATOMIC_RELAXED);
}

#define WAKING_NS 250000
static inline void sleep_ns(int64_t span) {
  struct timespec pause = {span / 1000000000, span % 1000000000};
  nanosleep(&pause, NULL);
}
#endif

/* A thread's floating-point control register, and its bits that treat denormals as zero. */
#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define FLUSH_DENORMALS 0x8040 /* Flush to zero, and denormals are zero. */
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#else
#define FLUSH_DENORMALS 0 /* The runtime's option does nothing on other processors. */
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
#endif

/* Python's signal handlers wait for the loop to return, so the request to stop is taken in C. */
static volatile sig_atomic_t stop_asked;
static inline void note_stop(int number) { stop_asked = number; }
static inline void listen_for_stop(void) {
#ifdef SIGUSR1
  signal(SIGUSR1, note_stop);
#endif
}

#endif
