// The OpenCL twins of extra_workloads.py. IDX is int or size_t, as in kernels.cl.
#ifndef IDX
#define IDX int
#endif

__kernel void stencil5(__global const float *u, __global float *out, int w, int h) {
    IDX x = get_global_id(0), y = get_global_id(1), i = y * w + x;
    if (0 < x && x < w - 1 && 0 < y && y < h - 1)
        out[i] = 0.2f * (u[i] + u[i - 1] + u[i + 1] + u[i - w] + u[i + w]);
}

__kernel void clamped3x3(__global const float *u, __global float *out, int w, int h) {
    IDX x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) {
        float total = 0.0f;
        for (int dy = -1; dy < 2; dy++)
            for (int dx = -1; dx < 2; dx++)
                total += u[min(max((int)y + dy, 0), h - 1) * w + min(max((int)x + dx, 0), w - 1)];
        out[y * w + x] = total * (1.0f / 9.0f);
    }
}

__kernel void transpose_naive(__global const float *u, __global float *out, int w, int h) {
    IDX x = get_global_id(0), y = get_global_id(1);
    if (x < w && y < h) out[x * h + y] = u[y * w + x];
}

__kernel void transpose_tiled(__global const float *u, __global float *out, int w, int h) {
    __local float tile[16][17];
    IDX tx = get_local_id(0), ty = get_local_id(1);
    IDX x0 = get_group_id(0) * 16, y0 = get_group_id(1) * 16;
    if (x0 + tx < w && y0 + ty < h) tile[ty][tx] = u[(y0 + ty) * w + x0 + tx];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (y0 + tx < h && x0 + ty < w) out[(x0 + ty) * h + y0 + tx] = tile[tx][ty];
}

__kernel void scan(__global const float *x, __global float *out, int n) {
    __local float s[256];
    IDX t = get_local_id(0), i = get_global_id(0);
    s[t] = i < n ? x[i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int d = 1; d < 256; d <<= 1) {
        float before = t >= d ? s[t - d] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        s[t] += before;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i < n) out[i] = s[t];
}

__kernel void nbody(__global const float *bodies, __global float *pull, int n) {
    __local float tile[256][4];
    IDX t = get_local_id(0), i = get_global_id(0);
    float x = bodies[4 * i], y = bodies[4 * i + 1], z = bodies[4 * i + 2];
    float ax = 0.0f, ay = 0.0f, az = 0.0f;
    for (int start = 0; start < n; start += 256) {
        for (int c = 0; c < 4; c++) tile[t][c] = bodies[4 * (start + t) + c];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < 256; j++) {
            float dx = tile[j][0] - x, dy = tile[j][1] - y, dz = tile[j][2] - z;
            float inv = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
            float f = tile[j][3] * inv * inv * inv;
            ax += dx * f;
            ay += dy * f;
            az += dz * f;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    pull[3 * i] = ax;
    pull[3 * i + 1] = ay;
    pull[3 * i + 2] = az;
}

// One row for every 32 work-items. Where sub-groups can be 32 wide, they stand in for the warp.
#ifdef cl_intel_required_subgroup_size
__attribute__((intel_reqd_sub_group_size(32)))
#endif
__kernel void matvec(__global const float *matrix, __global const float *x, __global float *out, int cols) {
#ifdef cl_intel_required_subgroup_size
    IDX row = get_group_id(0) * 8 + get_sub_group_id(), lane = get_sub_group_local_id();
#else
    __local float s[256];
    IDX t = get_local_id(0), row = get_global_id(0) / 32, lane = t % 32;
#endif
    float acc = 0.0f;
    for (int j = 0; j < cols; j += 32)
        if (j + lane < cols) acc += matrix[row * cols + j + lane] * x[j + lane];
#ifdef cl_intel_required_subgroup_size
    acc = sub_group_reduce_add(acc);
#else
    s[t] = acc;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane == 0)
        for (int j = 1; j < 32; j++) acc += s[t + j];
#endif
    if (lane == 0) out[row] = acc;
}
