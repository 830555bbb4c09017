// The seven workloads of workloads.py, statement for statement, in CUDA C++.

__global__ void saxpy(float a, const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

__device__ float cnd(float d) { return 0.5f * (1.0f + erff(d * 0.70710678f)); }

__global__ void blackscholes(const float* spot, const float* strike, const float* years,
                             float* call, float* put, float r, float v, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float s = spot[i], k = strike[i], t = years[i];
        float vs = v * sqrtf(t);
        float d1 = (logf(s / k) + (r + 0.5f * v * v) * t) / vs;
        float c1 = cnd(d1), c2 = cnd(d1 - vs), kd = k * expf(-r * t);
        call[i] = s * c1 - kd * c2;
        put[i] = kd * (1.0f - c2) - s * (1.0f - c1);
    }
}

__global__ void mandelbrot(int* out, int w, int h, int iters) {
    int px = blockIdx.x * blockDim.x + threadIdx.x, py = blockIdx.y * blockDim.y + threadIdx.y;
    if (px < w && py < h) {
        float cx = -2.0f + 3.0f * px / w, cy = -1.5f + 3.0f * py / h, x = 0.0f, y = 0.0f;
        int k = 0;
        while (k < iters && x * x + y * y <= 4.0f) {
            float t = x * x - y * y + cx;
            y = 2.0f * x * y + cy;
            x = t;
            k++;
        }
        out[py * w + px] = k;
    }
}

__global__ void reduce(const float* x, float* partial, int n) {
    __shared__ float s[256];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    s[t] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (int d = 128; d > 0; d >>= 1) {
        if (t < d) s[t] += s[t + d];
        __syncthreads();
    }
    if (t == 0) partial[blockIdx.x] = s[0];
}

__global__ void matmul(const float* left, const float* right, float* out, int n) {
    __shared__ float a[16][16], b[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * blockDim.x + tx, row = blockIdx.y * blockDim.y + ty;
    float acc = 0.0f;
    for (int k0 = 0; k0 < n; k0 += 16) {
        a[ty][tx] = left[row * n + k0 + tx];
        b[ty][tx] = right[(k0 + ty) * n + col];
        __syncthreads();
        for (int k = 0; k < 16; k++) acc += a[ty][k] * b[k][tx];
        __syncthreads();
    }
    out[row * n + col] = acc;
}

__global__ void softmax(const float* inputs, float* outputs, int cols) {
    __shared__ float s[256];
    int t = threadIdx.x;
    const float* x = inputs + blockIdx.x * cols;
    float* y = outputs + blockIdx.x * cols;
    float m = -INFINITY;
    for (int j = t; j < cols; j += 256) m = fmaxf(m, x[j]);
    s[t] = m;
    __syncthreads();
    for (int d = 128; d > 0; d >>= 1) {
        if (t < d) s[t] = fmaxf(s[t], s[t + d]);
        __syncthreads();
    }
    m = s[0];
    __syncthreads();
    float total = 0.0f;
    for (int j = t; j < cols; j += 256) {
        float e = expf(x[j] - m);
        y[j] = e;
        total += e;
    }
    s[t] = total;
    __syncthreads();
    for (int d = 128; d > 0; d >>= 1) {
        if (t < d) s[t] += s[t + d];
        __syncthreads();
    }
    float inv = 1.0f / s[0];
    for (int j = t; j < cols; j += 256) y[j] *= inv;
}

__global__ void histogram(const float* x, int* bins, int n) {
    __shared__ int s[256];
    int t = threadIdx.x;
    s[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&s[(int)(x[i] * 256.0f)], 1);
    __syncthreads();
    atomicAdd(&bins[t], s[t]);
}
