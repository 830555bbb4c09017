// CUDA's calls, doing as little as lets CuPy and Treadle go on. No kernel runs, and no copy.
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <cuda_runtime_api.h>

#define CALL extern "C" int
#define GIVES(name, type, value) CALL idle_##name(type *result) { return *result = type(value), 0; }

extern "C" { long launches; }

CALL succeed() { return 0; }
CALL idle_cuLaunchKernel() { return launches++, 0; }
CALL idle_cudaGraphLaunch() { return launches++, 0; }

GIVES(cuCtxGetCurrent, size_t, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceTotalMem, size_t, 8ul << 30)
GIVES(cuDriverGetVersion, int, CUDA_VERSION)
GIVES(cuFuncGetAttribute, int, 0)
GIVES(cuModuleGetFunction, size_t, 1)
GIVES(cuModuleLoadData, size_t, 1)
GIVES(cudaEventCreateWithFlags, size_t, 1)
GIVES(cudaGetDevice, int, 0)
GIVES(cudaGetDeviceCount, int, 1)
GIVES(cudaGraphInstantiate, size_t, 1)
GIVES(cudaStreamCreateWithFlags, size_t, 3)
GIVES(cudaStreamCreateWithPriority, size_t, 3)

CALL idle_cuDeviceGetName(char *name) { return strcpy(name, "Idle driver"), 0; }
CALL idle_cudaMalloc(void **memory, size_t size) { return !(*memory = aligned_alloc(256, size)); }
CALL idle_cudaHostAlloc(void **memory, size_t size) { return !(*memory = calloc(1, size)); }
CALL idle_cudaStreamIsCapturing(size_t, int *status) { return *status = 0; }
CALL idle_cudaStreamEndCapture(size_t, size_t *graph) { return *graph = 1, 0; }

CALL idle_cuDeviceGetAttribute(int *value, int attribute) {
    return *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? 9
                    : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132
                                                                            : 0, 0;
}
CALL idle_cudaDeviceGetAttribute(int *value, int attribute) {
    return idle_cuDeviceGetAttribute(value, attribute);
}

CALL idle_cudaGetDeviceProperties(cudaDeviceProp *device) {
    *device = {};
    device->totalGlobalMem = 8ul << 30;
    device->sharedMemPerBlock = device->sharedMemPerBlockOptin = 48 << 10;
    device->maxThreadsPerBlock = 1024;
    for (int axis = 0; axis < 3; axis++) device->maxThreadsDim[axis] = device->maxGridSize[axis] = 1024;
    return 0;
}
