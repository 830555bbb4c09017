"""The kernels of grad.py, for Warp."""

import warp as wp

wp.config.log_level = wp.LOG_WARNING
wp.set_module_options({"max_unroll": 32})  # so that the pendulum's gradient is right

Vector, Matrix = wp.array(dtype=float), wp.array2d(dtype=float)


@wp.kernel
def swish(x: Vector, w: Vector, y: Vector):
    i = wp.tid()
    y[i] = x[i] / (1.0 + wp.exp(-w[i] * x[i]))


@wp.kernel
def snake(x: Matrix, w: Vector, y: Matrix):
    row, i = wp.tid()
    wave = wp.sin(w[row] * x[row, i])
    y[row, i] = x[row, i] + wave * wave / w[row]


@wp.kernel
def diffuse(x: Matrix, w: Matrix, y: Matrix):
    i, j = wp.tid()
    if i > 0 and i < x.shape[0] - 1 and j > 0 and j < x.shape[1] - 1:
        y[i, j] = w[i, j] * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4.0 * x[i, j])


@wp.kernel
def potential(x: wp.array(dtype=wp.vec3), w: Vector, y: Vector):
    i = wp.tid()
    total = float(0.0)  # noqa: UP018, since Warp takes a literal for a constant
    own = x[i]
    for j in range(x.shape[0]):
        gap = x[j] - own
        total += w[j] / wp.sqrt(wp.dot(gap, gap) + 0.1)
    y[i] = total


@wp.kernel
def pendulum(x: Vector, w: Vector, y: Vector):
    i = wp.tid()
    angle = x[i]
    speed = float(0.0)  # noqa: UP018
    for _ in range(32):
        speed -= 0.1 * w[i] * wp.sin(angle)
        angle += 0.1 * speed
    y[i] = angle
