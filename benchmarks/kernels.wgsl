// The workloads of kernels.cl, written by hand in WGSL. Each section is a shader of its own, whose
// bindings and params are in the order of the workload's arrays and numbers.

// == saxpy
struct Params { a: f32, n: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

// The grid has 65,536 blocks, one more than an axis allows, so it comes folded into two.
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let i = id.y * grid.x * 256u + id.x;
    if i < p.n { out[i] = p.a * x[i] + y[i]; }
}

// == blackscholes
struct Params { r: f32, v: f32, n: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> spot: array<f32>;
@group(0) @binding(1) var<storage, read> strike: array<f32>;
@group(0) @binding(2) var<storage, read> years: array<f32>;
@group(0) @binding(3) var<storage, read_write> call: array<f32>;
@group(0) @binding(4) var<storage, read_write> put: array<f32>;

// WGSL has no erf. This is Abramowitz and Stegun's 7.1.26, with an absolute error of 1.5e-7.
fn erf(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741
        + t * (-1.453152027 + t * 1.061405429))));
    return sign(x) * (1.0 - tail * exp(-x * x));
}

fn cnd(d: f32) -> f32 { return 0.5 * (1.0 + erf(d * 0.70710678)); }

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i < p.n {
        let s = spot[i];
        let k = strike[i];
        let t = years[i];
        let vs = p.v * sqrt(t);
        let d1 = (log(s / k) + (p.r + 0.5 * p.v * p.v) * t) / vs;
        let c1 = cnd(d1);
        let c2 = cnd(d1 - vs);
        let kd = k * exp(-p.r * t);
        call[i] = s * c1 - kd * c2;
        put[i] = kd * (1.0 - c2) - s * (1.0 - c1);
    }
}

// == mandelbrot
struct Params { w: u32, h: u32, iters: i32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read_write> out: array<i32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < p.w && id.y < p.h {
        let cx = -2.0 + 3.0 * f32(id.x) / f32(p.w);
        let cy = -1.5 + 3.0 * f32(id.y) / f32(p.h);
        var x = 0.0;
        var y = 0.0;
        var k = 0;
        while k < p.iters && x * x + y * y <= 4.0 {
            let t = x * x - y * y + cx;
            y = 2.0 * x * y + cy;
            x = t;
            k++;
        }
        out[id.y * p.w + id.x] = k;
    }
}

// == reduce
struct Params { n: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> partials: array<f32>;
var<workgroup> s: array<f32, 256>;

@compute @workgroup_size(256)
fn main(
    @builtin(local_invocation_index) t: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    let block = group.y * grid.x + group.x;
    let i = block * 256u + t;
    var value = 0.0;
    if i < p.n { value = x[i]; }
    s[t] = value;
    workgroupBarrier();
    for (var d = 128u; d > 0u; d >>= 1u) {
        if t < d { s[t] += s[t + d]; }
        workgroupBarrier();
    }
    if t == 0u { partials[block] = s[0]; }
}

// == matmul
struct Params { n: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> left: array<f32>;
@group(0) @binding(1) var<storage, read> right: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;
var<workgroup> a: array<array<f32, 16>, 16>;
var<workgroup> b: array<array<f32, 16>, 16>;

@compute @workgroup_size(16, 16)
fn main(@builtin(local_invocation_id) t: vec3u, @builtin(global_invocation_id) id: vec3u) {
    var acc = 0.0;
    for (var k0 = 0u; k0 < p.n; k0 += 16u) {
        a[t.y][t.x] = left[id.y * p.n + k0 + t.x];
        b[t.y][t.x] = right[(k0 + t.y) * p.n + id.x];
        workgroupBarrier();
        for (var k = 0u; k < 16u; k++) { acc += a[t.y][k] * b[k][t.x]; }
        workgroupBarrier();
    }
    out[id.y * p.n + id.x] = acc;
}

// == softmax
struct Params { cols: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<workgroup> s: array<f32, 256>;

@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) group: vec3u) {
    let row = group.x * p.cols;
    var m = -3.4028234e38;
    for (var j = t; j < p.cols; j += 256u) { m = max(m, x[row + j]); }
    s[t] = m;
    workgroupBarrier();
    for (var d = 128u; d > 0u; d >>= 1u) {
        if t < d { s[t] = max(s[t], s[t + d]); }
        workgroupBarrier();
    }
    m = s[0];
    workgroupBarrier();
    var total = 0.0;
    for (var j = t; j < p.cols; j += 256u) {
        let e = exp(x[row + j] - m);
        y[row + j] = e;
        total += e;
    }
    s[t] = total;
    workgroupBarrier();
    for (var d = 128u; d > 0u; d >>= 1u) {
        if t < d { s[t] += s[t + d]; }
        workgroupBarrier();
    }
    let inv = 1.0 / s[0];
    for (var j = t; j < p.cols; j += 256u) { y[row + j] *= inv; }
}

// == histogram
struct Params { n: u32 }
var<immediate> p: Params;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> bins: array<atomic<i32>>;
var<workgroup> s: array<atomic<i32>, 256>;

@compute @workgroup_size(256)
fn main(
    @builtin(local_invocation_index) t: u32,
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    atomicStore(&s[t], 0);
    workgroupBarrier();
    for (var i = id.x; i < p.n; i += grid.x * 256u) { atomicAdd(&s[i32(x[i] * 256.0)], 1); }
    workgroupBarrier();
    atomicAdd(&bins[t], atomicLoad(&s[t]));
}
