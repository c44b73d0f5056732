/* NVML as the driver's library, with four GPUs. On the node that BAD_NODE names, each has an uncorrected error. */
#include <stdlib.h>
#include <string.h>

typedef unsigned long long count;

int nvmlInitWithFlags(unsigned flags) { return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) { return index < 4 ? 0 : 2; }

int nvmlDeviceGetMemoryInfo(void *gpu, count *total_free_used) {
    total_free_used[0] = total_free_used[1] = 40ULL << 30;
    total_free_used[2] = 0;
    return 0;
}

int nvmlDeviceGetTotalEccErrors(void *gpu, int kind, int counter, count *errors) {
    *errors = strcmp(getenv("SLURMD_NODENAME"), getenv("BAD_NODE")) == 0;
    return 0;
}
