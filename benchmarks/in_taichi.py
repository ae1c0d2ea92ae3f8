"""Some of `bodies` in Taichi, with its own vectors and generator, and without index checks."""

import taichi as ti

import fetchadd as fa

ti.init(ti.cpu, default_fp=ti.f64, cpu_max_num_threads=fa.get_num_threads(), log_level=ti.ERROR)
Array = ti.types.ndarray()
Pairs, Triples = (ti.types.ndarray(ti.types.vector(k, ti.f64), 1) for k in (2, 3))
Grid, Matrices = ti.types.ndarray(ti.types.vector(3, ti.f64), 3), ti.types.ndarray(ti.types.matrix(3, 3, ti.f64), 1)


@ti.kernel
def deposit(n: int, grid: Array, x: Triples, mass: Array):
    for i in range(n):
        base = int(x[i] - 0.5)
        f = x[i] - base
        w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
        for a, b, c in ti.static(ti.ndrange(3, 3, 3)):
            grid[base + ti.Vector([a, b, c])] += mass[i] * w[a][0] * w[b][1] * w[c][2]


@ti.kernel
def to_grid(n: int, momentum: Grid, mass: Array, x: Triples, v: Triples, affine: Matrices):
    for i in range(n):
        base = int(x[i] - 0.5)
        f = x[i] - base
        w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
        for a, b, c in ti.static(ti.ndrange(3, 3, 3)):
            offset, weight = ti.Vector([a, b, c]), w[a][0] * w[b][1] * w[c][2]
            momentum[base + offset] += weight * (v[i] + affine[i] @ (offset - f))
            mass[base + offset] += weight


@ti.kernel
def gridding(n: int, grid: Array, uv: Pairs, signal: Array):
    for i in range(n):
        for a, b in ti.static(ti.ndrange(5, 5)):
            cell = int(uv[i]) + ti.Vector([a - 2, b - 2])
            grid[cell] += ti.exp(-0.7 * (cell - uv[i]).norm_sqr()) * signal[i]


@ti.kernel
def assemble(n: int, residual: Array, triangles: Array, nodes: Pairs, u: Array):
    for i in range(n):
        k = ti.cast(ti.Vector([triangles[i, r] for r in ti.static(range(3))]), ti.i32)
        a, b, c = nodes[k[0]], nodes[k[1]], nodes[k[2]]
        edges = ti.Matrix.rows([c - b, a - c, b - a])
        area = 0.5 * abs((c - b).cross(a - c))
        local = edges @ edges.transpose() / (4 * area) @ ti.Vector([u[k[0]], u[k[1]], u[k[2]]])
        for r in ti.static(range(3)):
            residual[k[r]] += local[r]


@ti.kernel
def pair_forces(n: int, force: Triples, x: Triples, first: Array, second: Array):
    for i in range(n):
        a, b = ti.i32(first[i]), ti.i32(second[i])
        d = x[a] - x[b]
        inverse = 1 / (d.dot(d) + 0.5)
        push = 24 * inverse**4 * (2 * inverse**3 - 1) * d
        force[a] += push
        force[b] -= push


@ti.kernel
def gravity(n: int, pull: Pairs, x: Pairs, mass: Array):
    for i in range(n):
        total = ti.Vector([0.0, 0.0])
        for j in range(n):
            d = x[j] - x[i]
            square = d.dot(d) + 0.01
            total += mass[j] / (square * ti.sqrt(square)) * d
        pull[i] = total


@ti.kernel
def tally(n: int, absorbed: Array, seed: int):
    for _ in range(n):
        depth, direction, weight = 0.0, 1.0, 1.0
        while weight > 0.02:
            depth -= direction * ti.log(1 - ti.random())
            if not 0 <= depth < 20:
                break
            absorbed[int(depth * 10)] += 0.2 * weight
            weight *= 0.8
            direction = 0.6 * direction + 0.4 * (2 * ti.random() - 1)


def launcher(name, size, arguments):
    def run():
        globals()[name](size, *arguments)
        ti.sync()

    return run


def svd_of(dtype):
    real = ti.f32 if dtype == "float32" else ti.f64
    matrices, vectors = ti.types.ndarray(ti.types.matrix(3, 3, real), 1), ti.types.ndarray(ti.types.vector(3, real), 1)

    @ti.kernel
    def svd(u: matrices, s: vectors, v: matrices, a: matrices):
        for i in a:
            u[i], diagonal, v[i] = ti.svd(a[i], real)
            s[i] = ti.Vector([diagonal[0, 0], diagonal[1, 1], diagonal[2, 2]])

    return svd
