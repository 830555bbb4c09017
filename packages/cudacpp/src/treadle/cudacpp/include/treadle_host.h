// Enough of the runtime API for launches and common declarations in host code to parse.
#pragma once
#define __CUDA_RUNTIME_H__
#define CUDARTAPI
#define CUDART_CB
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef struct cudaArray* cudaArray_t;
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t, CUtexObject, CUsurfObject;
struct cudaExtent { size_t width, height, depth; };
struct cudaPitchedPtr { void* ptr; size_t pitch, xsize, ysize; };
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
    cudaMemcpyDefault
};
extern "C" __TD int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" __TD int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void* = 0);
#define __TD_HOST(name) template <class... T> __host__ cudaError_t name(T...);
__TD_HOST(cudaMalloc) __TD_HOST(cudaMallocHost) __TD_HOST(cudaMallocManaged) __TD_HOST(cudaFree)
__TD_HOST(cudaFreeHost) __TD_HOST(cudaMemcpy) __TD_HOST(cudaMemcpyAsync) __TD_HOST(cudaMemset)
__TD_HOST(cudaMemsetAsync) __TD_HOST(cudaMemcpyToSymbol) __TD_HOST(cudaMemcpyFromSymbol)
__TD_HOST(cudaGetLastError) __TD_HOST(cudaDeviceSynchronize) __TD_HOST(cudaStreamSynchronize)
__TD_HOST(cudaEventCreate) __TD_HOST(cudaEventRecord) __TD_HOST(cudaEventSynchronize)
__TD_HOST(cudaEventElapsedTime) __TD_HOST(cudaEventDestroy) __TD_HOST(cudaSetDevice)
