/* A stand-in for libcudart. As in the real one, a copy has not arrived until the device is synchronised. */
#include <stdio.h>
#include <string.h>

enum { INVALID_DEVICE = 101, DEVICES = 2 };

static struct { void *target; const void *source; size_t size; } queued;

int cudaSetDevice(int device) { return device < DEVICES ? 0 : INVALID_DEVICE; }

int cudaMemcpy(void *target, const void *source, size_t size, int kind) {
    queued.target = target;
    queued.source = source;
    queued.size = size;
    return kind == 4 ? 0 : 21;
}

int cudaDeviceSynchronize(void) {
    memcpy(queued.target, queued.source, queued.size);
    return 0;
}

int cudaDeviceGetPCIBusId(char *text, int length, int device) {
    snprintf(text, length, "0000:%02X:00.0", 0x1A + device);
    return 0;
}

int cudaRuntimeGetVersion(int *version) {
    *version = 13010;
    return 0;
}

const char *cudaGetErrorString(int error) { return error == INVALID_DEVICE ? "invalid device ordinal" : "unknown"; }
