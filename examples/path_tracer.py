"""Traces paths of light through spheres of matte, metal and glass, and draws path_tracer.png."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

import treadle as td
from treadle import vec

WIDTH, HEIGHT, SAMPLES, BOUNCES = 640, 360, 128, 8


class Finish(enum.IntEnum):
    MATTE, METAL, GLASS, LAMP = range(4)


SPHERE = np.dtype([("centre", "f4", 3), ("radius", "f4"), ("colour", "f4", 3), ("finish", "i4")])


class Ray(NamedTuple):
    origin: vec
    direction: vec

    def at(self, t):
        return self.origin + t * self.direction

    def distance_to(self, sphere):
        """The least t > 0 with |at(t) - centre| = radius, or infinity."""
        middle = (sphere.centre - self.origin).dot(self.direction)
        miss = self.at(middle) - sphere.centre
        half = math.sqrt(sphere.radius**2 - miss.dot(miss))  # NaN if it passes by
        near, far = middle - half, middle + half
        return near if near > 1e-3 else far if far > 1e-3 else math.inf


class Camera(NamedTuple):
    eye: vec
    target: vec
    zoom: float

    def ray(self, x, y):
        ahead = (self.target - self.eye).normalized()
        right = ahead.cross((0, 1, 0)).normalized()
        return Ray(self.eye, (self.zoom * ahead + x * right + y * right.cross(ahead)).normalized())


@td.func
def random_direction(rng):
    z, turn = 1 - 2 * rng.uniform(), math.tau * rng.uniform()
    r = math.sqrt(1 - z * z)
    return vec(r * math.cos(turn), r * math.sin(turn), z)


@td.func
def scatter(d, normal, finish, rng):
    cosine, eta = -d.dot(normal), 1 / 1.5
    if cosine < 0:  # from inside
        normal, cosine, eta = -normal, -cosine, 1 / eta
    mirrored = d + 2 * cosine * normal
    match finish:
        case Finish.MATTE:  # Lambert
            return (1.0001 * normal + random_direction(rng)).normalized()
        case Finish.METAL:
            return mirrored
        case _:  # Snell, with Schlick's share of reflection
            k = 1 - eta**2 * (1 - cosine**2)
            if k < 0 or rng.uniform() < 0.04 + 0.96 * (1 - cosine) ** 5:
                return mirrored
            return eta * d + (eta * cosine - math.sqrt(k)) * normal


@dataclass
class Scene:
    spheres: td.Array
    sky: vec
    camera: Camera

    def radiance(self, ray, rng):
        weight = vec(1.0, 1.0, 1.0)
        for _ in range(BOUNCES):
            nearest, hit = math.inf, -1
            for k in range(len(self.spheres)):
                t = ray.distance_to(self.spheres[k])
                if t < nearest:
                    nearest, hit = t, k
            if hit < 0:
                return weight * self.sky * (1 - 0.6 * ray.direction.y)
            sphere, point = self.spheres[hit], ray.at(nearest)
            weight *= sphere.colour
            if sphere.finish == Finish.LAMP:
                return weight
            normal = (point - sphere.centre).normalized()
            ray = Ray(point, scatter(ray.direction, normal, sphere.finish, rng))
        return 0 * weight

    @td.kernel
    def render(self, image, samples):
        row, column, (height, width, _) = td.global_idx.y, td.global_idx.x, image.shape
        if row < height and column < width:
            rng = td.random.generator(2026, row * width + column)
            total = vec(0.0, 0.0, 0.0)
            for _ in range(samples):
                x, y = column + rng.uniform() - width / 2, height / 2 - row - rng.uniform()
                total += self.radiance(self.camera.ray(x / height, y / height), rng)
            image[row, column] = total / samples

    def picture(self, width, height, samples):
        image = td.empty((height, width, 3))
        self.render[(td.ceil_div(width, 8), td.ceil_div(height, 8)), (8, 8)](image, samples)
        return image.numpy()


def spheres(*rows):
    return td.asarray(np.array(list(rows), SPHERE))


FLOOR = ((0, -200, 0), 200, (0.6, 0.6, 0.6), Finish.MATTE)

if __name__ == "__main__":
    # Under a lamp of radius r at height h, a matte floor sends back albedo * (r / h)**2 of it.
    lit = spheres(FLOOR, ((0, 2, 0), 1, (1, 1, 1), Finish.LAMP))
    spot = Scene(lit, vec(0.0, 0.0, 0.0), Camera(vec(0.0, 1.0, 3.0), vec(0.0, 0.0, 0.0), 1000.0))
    seen, expected = spot.picture(32, 32, 256).mean(), 0.6 * (1 / 2) ** 2
    assert abs(seen / expected - 1) < 0.02, (seen, expected)

    balls = spheres(
        FLOOR,
        ((-2.1, 1, 0), 1, (0.8, 0.25, 0.15), Finish.MATTE),
        ((0, 1, 0.6), 1, (0.98, 0.98, 0.98), Finish.GLASS),
        ((2.1, 1, 0), 1, (0.9, 0.75, 0.45), Finish.METAL),
        ((1.2, 0.35, 2.2), 0.35, (0.15, 0.35, 0.8), Finish.MATTE),
        ((-1.3, 0.3, 2.3), 0.3, (0.8, 0.85, 0.9), Finish.METAL),
        ((-6, 9, 5), 5, (3.4, 2.9, 2.2), Finish.LAMP),
    )
    camera = Camera(vec(0.6, 2.0, 9.0), vec(0.0, 0.8, 0.0), 2.2)
    image = Scene(balls, vec(0.4, 0.52, 0.75), camera).picture(WIDTH, HEIGHT, SAMPLES)
    Image.fromarray(np.uint8(255 * image.clip(0, 1) ** (1 / 2.2))).save("path_tracer.png")
    print(f"Wrote path_tracer.png. Under a lamp the floor is {seen:.4f}; theory says {expected}.")
