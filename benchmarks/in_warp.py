"""Some of `bodies` in Warp, with its own vectors and generator, and no index checks. On a CPU it has one thread."""

from typing import Any

import warp as wp

wp.config.log_level = wp.LOG_WARNING
wp.set_module_options({"enable_backward": False})
f64 = wp.float64
Numbers, Indices = wp.array(dtype=f64), wp.array(dtype=wp.int64)
Pairs, Triples = wp.array(dtype=wp.vec2d), wp.array(dtype=wp.vec3d)


@wp.func
def weights(f: wp.vec3d):
    w = wp.mat33d()
    for k in range(3):
        w[0, k] = f64(0.5) * (f64(1.5) - f[k]) * (f64(1.5) - f[k])
        w[1, k] = f64(0.75) - (f[k] - f64(1)) * (f[k] - f64(1))
        w[2, k] = f64(0.5) * (f[k] - f64(0.5)) * (f[k] - f64(0.5))
    return w


@wp.func
def corner(x: wp.vec3d):
    return wp.vec3i(int(x[0] - f64(0.5)), int(x[1] - f64(0.5)), int(x[2] - f64(0.5)))


@wp.kernel
def deposit(grid: wp.array3d(dtype=f64), x: Triples, mass: Numbers):
    i = wp.tid()
    base = corner(x[i])
    w = weights(x[i] - wp.vec3d(base))
    for a in range(3):
        for b in range(3):
            for c in range(3):
                wp.atomic_add(grid, base[0] + a, base[1] + b, base[2] + c, mass[i] * w[a, 0] * w[b, 1] * w[c, 2])


@wp.kernel
def to_grid(
    momentum: wp.array3d(dtype=wp.vec3d),
    mass: wp.array3d(dtype=f64),
    x: Triples,
    v: Triples,
    affine: wp.array(dtype=wp.mat33d),
):
    i = wp.tid()
    base = corner(x[i])
    f = x[i] - wp.vec3d(base)
    w, speed, matrix = weights(f), v[i], affine[i]
    for a in range(3):
        for b in range(3):
            for c in range(3):
                weight = w[a, 0] * w[b, 1] * w[c, 2]
                push = weight * (speed + matrix * (wp.vec3d(f64(a), f64(b), f64(c)) - f))
                wp.atomic_add(momentum, base[0] + a, base[1] + b, base[2] + c, push)
                wp.atomic_add(mass, base[0] + a, base[1] + b, base[2] + c, weight)


@wp.kernel
def gridding(grid: wp.array2d(dtype=f64), uv: Pairs, signal: Numbers):
    i = wp.tid()
    at = uv[i]
    for a in range(5):
        for b in range(5):
            x, y = int(at[0]) + a - 2, int(at[1]) + b - 2
            wp.atomic_add(grid, x, y, wp.exp(f64(-0.7) * wp.length_sq(wp.vec2d(f64(x), f64(y)) - at)) * signal[i])


@wp.kernel
def assemble(residual: Numbers, triangles: wp.array2d(dtype=wp.int64), nodes: Pairs, u: Numbers):
    i = wp.tid()
    k = wp.vec3i(int(triangles[i, 0]), int(triangles[i, 1]), int(triangles[i, 2]))
    a, b, c = nodes[k[0]], nodes[k[1]], nodes[k[2]]
    edges = wp.matrix_from_rows(c - b, a - c, b - a)
    area = f64(0.5) * wp.abs(edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0])
    local = edges * wp.transpose(edges) / (f64(4) * area) * wp.vec3d(u[k[0]], u[k[1]], u[k[2]])
    for r in range(3):
        wp.atomic_add(residual, k[r], local[r])


@wp.kernel
def pair_forces(force: Triples, x: Triples, first: Indices, second: Indices):
    i = wp.tid()
    a, b = first[i], second[i]
    d = x[a] - x[b]
    inverse = f64(1) / (wp.dot(d, d) + f64(0.5))
    cube = inverse * inverse * inverse
    push = f64(24) * cube * inverse * (f64(2) * cube - f64(1)) * d
    wp.atomic_add(force, a, push)
    wp.atomic_sub(force, b, push)


@wp.kernel
def gravity(pull: Pairs, x: Pairs, mass: Numbers):
    i = wp.tid()
    total, here = wp.vec2d(), x[i]
    for j in range(x.shape[0]):
        d = x[j] - here
        square = wp.dot(d, d) + f64(0.01)
        total += mass[j] / (square * wp.sqrt(square)) * d
    pull[i] = total


@wp.kernel
def tally(absorbed: Numbers, seed: int):
    state = wp.rand_init(seed, wp.tid())
    depth, direction, weight = f64(0), f64(1), f64(1)
    while weight > f64(0.02):
        depth -= direction * wp.log(f64(1) - f64(wp.randf(state)))
        if depth < f64(0) or depth >= f64(20):
            break
        wp.atomic_add(absorbed, int(depth * f64(10)), f64(0.2) * weight)
        weight *= f64(0.8)
        direction = f64(0.6) * direction + f64(0.4) * f64(wp.randf(state, -1.0, 1.0))


def launcher(name, size, arguments):
    kernel = globals()[name]
    inputs = [
        each if isinstance(each, int) else wp.array(each, dtype=wanted.type.dtype, device="cpu", copy=False)
        for each, wanted in zip(arguments, kernel.adj.args, strict=True)
    ]
    return lambda: wp.launch(kernel, size, inputs, device="cpu")


@wp.kernel
def svd(u: wp.array(dtype=Any), s: wp.array(dtype=Any), v: wp.array(dtype=Any), a: wp.array(dtype=Any)):
    i = wp.tid()
    left, values, right = wp.svd3(a[i])
    u[i] = left
    s[i] = values
    v[i] = right
