// The jobs of native_workloads.py in ISPC. Each does one of `parts` shares of its outermost loop.
// It is built once for each REAL, the type of the stencils.

struct Array { void *data; int shape[3]; };

#define JOB(name) export void name(uniform Array args[], uniform int part, uniform int parts)
#define ARG(n, type, name) uniform type *uniform name = (uniform type *uniform)args[n].data
#define SHARE(start, stop) \
    uniform int from = (start) + (uniform int64)((stop) - (start)) * part / parts, \
                to = (start) + (uniform int64)((stop) - (start)) * (part + 1) / parts

JOB(stencil2d) {
    ARG(0, REAL, u); ARG(1, REAL, out);
    uniform int w = args[0].shape[1];
    SHARE(1, args[0].shape[0] - 1);
    for (uniform int y = from; y < to; y++)
        foreach (i = y * w + 1 ... y * w + w - 1)
            out[i] = u[i - w] + u[i + w] + u[i - 1] + u[i + 1] - 4 * u[i];
}

JOB(stencil3d) {
    ARG(0, REAL, u); ARG(1, REAL, out);
    uniform int h = args[0].shape[1], w = args[0].shape[2];
    uniform int plane = h * w;
    SHARE(1, args[0].shape[0] - 1);
    for (uniform int z = from; z < to; z++)
        for (uniform int y = 1; y < h - 1; y++) {
            uniform int row = z * plane + y * w;
            foreach (i = row + 1 ... row + w - 1)
                out[i] = u[i - plane] + u[i + plane] + u[i - w] + u[i + w] + u[i - 1] + u[i + 1]
                    - 6 * u[i];
        }
}

JOB(matvec) {
    ARG(0, float, a); ARG(1, float, x); ARG(2, float, out);
    uniform int n = args[0].shape[1];
    SHARE(0, args[0].shape[0]);
    for (uniform int i = from; i < to; i++) {
        float total = 0;
        foreach (j = 0 ... n) total += a[i * n + j] * x[j];
        out[i] = reduce_add(total);
    }
}

JOB(standardise) {
    ARG(0, float, x); ARG(1, float, out);
    uniform int n = args[0].shape[1];
    SHARE(0, args[0].shape[0]);
    for (uniform int i = from; i < to; i++) {
        float total = 0, squares = 0;
        foreach (j = i * n ... i * n + n) total += x[j];
        uniform float mean = reduce_add(total) / n;
        foreach (j = i * n ... i * n + n) squares += (x[j] - mean) * (x[j] - mean);
        uniform float scale = 1 / sqrt(reduce_add(squares) / n);
        foreach (j = i * n ... i * n + n) out[j] = (x[j] - mean) * scale;
    }
}

JOB(nearest3d) {
    ARG(0, float, queries); ARG(1, float, points); ARG(2, int, out);
    uniform int n = args[1].shape[0];
    SHARE(0, args[0].shape[0]);
    foreach (i = from ... to) {
        float x = queries[3 * i], y = queries[3 * i + 1], z = queries[3 * i + 2], best = 1e38;
        int found = 0;
        for (uniform int j = 0; j < n; j++) {
            float dx = points[3 * j] - x, dy = points[3 * j + 1] - y, dz = points[3 * j + 2] - z;
            float d = dx * dx + dy * dy + dz * dz;
            if (d < best) { best = d; found = j; }
        }
        out[i] = found;
    }
}

JOB(nearest) {
    ARG(0, float, queries); ARG(1, float, points); ARG(2, int, out);
    uniform int n = args[1].shape[0], dimensions = args[1].shape[1];
    SHARE(0, args[0].shape[0]);
    for (uniform int i = from; i < to; i++) {
        uniform float best = 1e38;
        uniform int found = 0;
        for (uniform int j = 0; j < n; j++) {
            float total = 0;
            foreach (k = 0 ... dimensions) {
                float gap = points[j * dimensions + k] - queries[i * dimensions + k];
                total += gap * gap;
            }
            uniform float d = reduce_add(total);
            if (d < best) { best = d; found = j; }
        }
        out[i] = found;
    }
}

// Rows this short are quicker in scalar code than with gathers.
JOB(spmv) {
    ARG(0, int, starts); ARG(1, int, columns); ARG(2, double, values);
    ARG(3, double, x); ARG(4, double, out);
    SHARE(0, args[4].shape[0]);
    for (uniform int i = from; i < to; i++) {
        uniform double total = 0;
        for (uniform int k = starts[i]; k < starts[i + 1]; k++) total += values[k] * x[columns[k]];
        out[i] = total;
    }
}

static uniform int32 merging = 0;

// With several parts, each adds into a copy of `whole` that it merges at its end.
#define OWN(type, whole, size) \
    uniform type *uniform own = whole; \
    if (parts > 1) { own = uniform new uniform type[size]; foreach (i = 0 ... size) own[i] = 0; }
#define MERGE(whole, size) \
    if (parts > 1) { \
        while (atomic_swap_global(&merging, 1)) {} \
        foreach (i = 0 ... size) whole[i] += own[i]; \
        atomic_swap_global(&merging, 0); \
        delete[] own; \
    }

JOB(deposit) {
    ARG(0, float, particles); ARG(1, float, grid);
    uniform int h = args[1].shape[1], w = args[1].shape[2];
    uniform int size = args[1].shape[0] * h * w;
    SHARE(0, args[0].shape[0]);
    OWN(float, grid, size);
    for (uniform int i = from; i < to; i++) {
        uniform float x = particles[3 * i], y = particles[3 * i + 1], z = particles[3 * i + 2];
        uniform int a = x, b = y, c = z;
        x -= a; y -= b; z -= c;
        for (uniform int p = 0; p < 2; p++)
            for (uniform int q = 0; q < 2; q++)
                for (uniform int r = 0; r < 2; r++)
                    own[((a + p) * h + b + q) * w + c + r] +=
                        (p ? x : 1 - x) * (q ? y : 1 - y) * (r ? z : 1 - z);
    }
    MERGE(grid, size);
}

JOB(count) {
    ARG(0, int, keys); ARG(1, int, bins);
    uniform int size = args[1].shape[0];
    SHARE(0, args[0].shape[0]);
    OWN(int, bins, size);
    for (uniform int i = from; i < to; i++) own[keys[i]]++;
    MERGE(bins, size);
}

JOB(escape) {
    ARG(0, int, out);
    uniform int h = args[0].shape[0], w = args[0].shape[1];
    SHARE(0, h);
    for (uniform int py = from; py < to; py++)
        foreach (px = 0 ... w) {
            float cx = -2 + 3.0f * px / w, cy = -1.5f + 3.0f * py / h, x = 0, y = 0;
            int k;
            for (k = 0; k < 256; k++) {
                if (x * x + y * y > 4) break;
                float next = x * x - y * y + cx;
                unmasked { y = 2 * x * y + cy; x = next; }
            }
            out[py * w + px] = k;
        }
}

JOB(search) {
    ARG(0, float, table); ARG(1, float, keys); ARG(2, int, out);
    SHARE(0, args[1].shape[0]);
    foreach (i = from ... to) {
        float key = keys[i];
        int low = 0, high = args[0].shape[0];
        while (low < high) {
            int middle = (low + high) >> 1;
            if (table[middle] < key) low = middle + 1; else high = middle;
        }
        out[i] = low;
    }
}

JOB(walk) {
    ARG(0, float, low); ARG(1, float, high); ARG(2, float, queries); ARG(3, int, out);
    uniform int leaves = args[0].shape[0] / 2;
    SHARE(0, args[2].shape[0]);
    foreach (i = from ... to) {
        int stack[32], depth = 1, hits = 0;
        float q = queries[i];
        stack[0] = 1;
        while (depth > 0) {
            int node = stack[--depth];
            if (low[node] <= q && q <= high[node]) {
                if (node >= leaves) hits++;
                else { stack[depth++] = 2 * node; stack[depth++] = 2 * node + 1; }
            }
        }
        out[i] = hits;
    }
}

JOB(grey) {
    ARG(0, uint8, image); ARG(1, uint8, out);
    SHARE(0, args[0].shape[0] * args[0].shape[1]);
    foreach (i = from ... to) {
        int r = image[3 * i], g = image[3 * i + 1], b = image[3 * i + 2];
        out[i] = (77 * r + 150 * g + 29 * b) >> 8;
    }
}

JOB(brighten) {
    ARG(0, uint8, image); ARG(1, uint8, out);
    SHARE(0, args[0].shape[0] * args[0].shape[1] * 3);
    foreach (i = from ... to) out[i] = min((int16)((int16)image[i] + (image[i] >> 1)), (uniform int16)255);
}

JOB(sobel) {
    ARG(0, uint8, image); ARG(1, uint8, out);
    uniform int w = args[0].shape[1];
    SHARE(1, args[0].shape[0] - 1);
    for (uniform int y = from; y < to; y++)
        foreach (i = y * w + 1 ... y * w + w - 1) {
            int16 a = image[i - w - 1], b = image[i - w], c = image[i - w + 1];
            int16 d = image[i - 1], f = image[i + 1];
            int16 g = image[i + w - 1], h = image[i + w], k = image[i + w + 1];
            int16 right = c + f + f + k - a - d - d - g, down = g + h + h + k - a - b - b - c;
            out[i] = min((int16)(max(right, -right) + max(down, -down)), (uniform int16)255);
        }
}

JOB(nbody) {
    ARG(0, float, bodies); ARG(1, float, pull);
    uniform int n = args[0].shape[0];
    SHARE(0, n);
    foreach (i = from ... to) {
        float x = bodies[4 * i], y = bodies[4 * i + 1], z = bodies[4 * i + 2], ax = 0, ay = 0, az = 0;
        for (uniform int j = 0; j < n; j++) {
            float dx = bodies[4 * j] - x, dy = bodies[4 * j + 1] - y, dz = bodies[4 * j + 2] - z;
            float inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
            float force = bodies[4 * j + 3] * inverse * inverse * inverse;
            ax += dx * force; ay += dy * force; az += dz * force;
        }
        pull[3 * i] = ax; pull[3 * i + 1] = ay; pull[3 * i + 2] = az;
    }
}
