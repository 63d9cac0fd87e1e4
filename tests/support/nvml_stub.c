/* A stand-in for libnvidia-ml.so.1. Every call rereads files in $NVML_STUB_DIR; see gpus.py.
 * The structs and names are those of pynvml.py. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { unsigned gpu, memory; } Utilization;

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25, MOST = 64 };
static const u64 TOTAL = 16ULL << 30, RESERVED = 500ULL << 20, NOT_AVAILABLE = ~0ULL;

/* Collects the lines `key first second` of a GPU's files. */
static unsigned rows(size_t gpu, const char *key, u64 found[MOST][2]) {
    unsigned count = 0;
    for (int worker = 0; worker < 2; worker++) {
        char path[4096], word[64];
        u64 first, second;
        snprintf(path, sizeof path, "%s/%zu%s", getenv("NVML_STUB_DIR"), gpu, worker ? ".worker" : "");
        FILE *file = fopen(path, "r");
        if (!file) continue;
        while (count < MOST && fscanf(file, "%63s %llu %llu", word, &first, &second) == 3) {
            if (!strcmp(word, "while_alive") && kill(first, 0)) break;
            if (!strcmp(word, key)) found[count][0] = first, found[count++][1] = second;
        }
        fclose(file);
    }
    return count;
}

static u64 value(size_t gpu, const char *key) {
    u64 found[MOST][2];
    return rows(gpu, key, found) ? found[0][0] : 0;
}

static int status(size_t gpu, const char *error_key) {
    while (value(gpu, "hang")) usleep(10000);
    return value(gpu, error_key);
}

static int processes(size_t gpu, const char *kind, const char *error_key, unsigned *count, Process *out) {
    u64 found[MOST][2];
    int error = status(gpu, error_key);
    if (error) return error;
    unsigned room = *count;
    *count = rows(gpu, kind, found);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) out[i] = (Process){found[i][0], found[i][1], ~0U, ~0U};
    return OK;
}

static u64 used(size_t gpu) {
    const char *kinds[] = {"compute", "graphics", "mps", "hidden"};
    u64 found[MOST][2], sum = 0;
    for (int kind = 0; kind < 4; kind++)
        for (unsigned i = rows(gpu, kinds[kind], found); i--;)
            if (found[i][1] != NOT_AVAILABLE) sum += found[i][1];
    return sum;
}

/* A handle is the index plus one. */
int nvmlInitWithFlags(unsigned flags) { return status(1, "init_error"); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "stub error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    for (*count = 0; value(*count + 1, "present");) ++*count;
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *gpu) { return *gpu = index + 1, OK; }
int nvmlDeviceGetUUID(size_t gpu, char *out, unsigned size) {
    return snprintf(out, size, "GPU-00000000-0000-0000-0000-%012llu", value(gpu, "serial")), OK;
}
int nvmlDeviceGetName(size_t gpu, char *out, unsigned size) { return snprintf(out, size, "Stub GPU"), OK; }
int nvmlDeviceGetHandleByUUID(const char *wanted, size_t *gpu) {
    char uuid[96];
    for (*gpu = 1; value(*gpu, "present"); ++*gpu)
        if (nvmlDeviceGetUUID(*gpu, uuid, sizeof uuid), !strcmp(uuid, wanted)) return status(*gpu, "error");
    return NOT_FOUND;
}
int nvmlDeviceGetMigMode(size_t gpu, unsigned *current, unsigned *pending) {
    return (*current = *pending = value(gpu, "mig")) ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetComputeRunningProcesses_v3(size_t gpu, unsigned *count, Process *out) {
    return processes(gpu, "compute", "compute_error", count, out);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(size_t gpu, unsigned *count, Process *out) {
    return processes(gpu, "graphics", "graphics_error", count, out);
}
int nvmlDeviceGetMPSComputeRunningProcesses_v3(size_t gpu, unsigned *count, Process *out) {
    return processes(gpu, "mps", "mps_error", count, out);
}
int nvmlDeviceGetUtilizationRates(size_t gpu, Utilization *out) {
    *out = (Utilization){value(gpu, "utilization"), 0};
    return status(gpu, "utilization_error");
}
int nvmlDeviceGetMemoryInfo(size_t gpu, Memory *out) {
    u64 bytes = used(gpu) + RESERVED;
    *out = (Memory){TOTAL, TOTAL - bytes, bytes};
    return status(gpu, "memory_error");
}
int nvmlDeviceGetMemoryInfo_v2(size_t gpu, Memory2 *out) {
    if (out->version != (sizeof *out | 2 << 24)) return VERSION_MISMATCH;
    u64 bytes = used(gpu);
    *out = (Memory2){out->version, TOTAL, RESERVED, TOTAL - RESERVED - bytes, bytes};
    return status(gpu, "memory_v2_error");
}
