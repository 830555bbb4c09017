"""Sends a quantum wave packet through two slits, and draws it in schrodinger.png.

The split-step method turns the phase by the potential in space, and by k**2 / 2 after an FFT.
The hue of the picture is the phase.
"""

import cmath
import math

import numpy as np
from PIL import Image

import treadle as td

SIZE, STEPS, DT = 256, 260, 0.5


@td.kernel
def fft_of_rows(z, sign):
    """Cooley and Tukey's butterflies. A block takes a row, and a thread two of its numbers."""
    n, row, t = 2 * td.block_dim.x, z[td.block_idx.x], td.thread_idx.x
    bits, x = round(math.log2(n)), td.shared(n, z.dtype)
    for k in (t, t + n // 2):
        x[td.bit_reverse(td.uint32(k)) >> 32 - bits] = row[k]
    for half in [2**level for level in range(bits)]:
        td.sync_threads()
        k = t % half
        low, high = 2 * t - k, 2 * t - k + half
        even, odd = x[low], cmath.exp(sign * 1j * math.pi * k / half) * x[high]
        x[low], x[high] = even + odd, even - odd
    td.sync_threads()
    for k in (t, t + n // 2):
        row[k] = x[k] / math.sqrt(n)


def fft2(z, sign):
    for view in (z, z.T):
        fft_of_rows[SIZE, SIZE // 2](view, sign)


@td.kernel
def evolve(psi, energy, dt):
    at = td.block_idx.x, td.thread_idx.x
    psi[at] *= cmath.exp(-1j * energy[at] * dt)


def step(psi, potential, kinetic):
    evolve[SIZE, SIZE](psi, potential, DT / 2)
    fft2(psi, -1)
    evolve[SIZE, SIZE](psi, kinetic, DT)
    fft2(psi, 1)
    evolve[SIZE, SIZE](psi, potential, DT / 2)


if __name__ == "__main__":
    y, x = np.mgrid[:SIZE, :SIZE] - SIZE // 2
    k = 2 * np.pi * np.fft.fftfreq(SIZE)
    kinetic = (k**2 + k[:, None] ** 2) / 2
    wall = (abs(x + 15) < 3) & (abs(abs(y) - 12) > 4)
    packet = np.exp(-((x + 60) ** 2) / 500 - y**2 / 1200 + 0.8j * x)

    psi = td.asarray(packet, dtype=td.complex64)
    energies = [td.asarray(each, dtype=td.float32) for each in (3 * wall, kinetic)]
    expected, half_turn, drift = packet, np.exp(-1.5j * wall * DT), np.exp(-1j * kinetic * DT)
    for _ in range(STEPS):
        step(psi, *energies)
        expected = half_turn * np.fft.ifft2(drift * np.fft.fft2(half_turn * expected))
    result = psi.numpy()
    error = abs(result - expected).max()
    assert error < 1e-3, error

    light = (abs(result) / abs(result[:, SIZE // 2 :]).max()).clip(0, 1) ** 0.8
    hsv = [np.angle(result) / math.tau % 1, 0.65 * ~wall, np.maximum(light, 0.6 * wall)]
    picture = Image.fromarray(np.uint8(255 * np.dstack(hsv)))
    picture = Image.merge("HSV", picture.split()).convert("RGB")
    picture.crop((0, 56, 256, 200)).resize((640, 360)).save("schrodinger.png")
    print(f"Wrote schrodinger.png: {STEPS} steps on {psi.device}, {error:.1e} from NumPy.")
