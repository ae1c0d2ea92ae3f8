"""Programs that find a gradient through all their steps."""

import jax
import numpy as np
import warp as wp

import fetchadd as fa
from benchmarks.programs.running import Program

wp.config.log_level = wp.LOG_WARNING


@fa.kernel
def wave_step(new, now, before, speed):
    i, j = fa.global_ids()
    if 0 < i < now.shape[0] - 1 and 0 < j < now.shape[1] - 1:
        curve = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
        new[i, j] = 2 * now[i, j] - before[i, j] + speed[i, j] * curve


def _wave_in_jax(speed, start, steps):
    def step(fields, _):
        now, before = fields
        curve = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * now[1:-1, 1:-1]
        return (jax.numpy.pad(2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + speed[1:-1, 1:-1] * curve, 1), now), None

    return (jax.lax.scan(step, (start, start), length=steps)[0][0] ** 2).sum() / 2


def wave(side=300, steps=100):
    random = np.random.default_rng(0)
    start, speed = (
        np.pad(random.random((side - 2, side - 2), np.float32), 1),
        random.random((side, side), np.float32) / 4,
    )
    fields = np.zeros((steps + 2, side, side), np.float32)

    def ours():
        fields[:2] = start
        for t in range(steps):
            wave_step.launch(start.shape, fields[t + 2], fields[t + 1], fields[t], speed)
        new, (now, before, found) = fields[-1].copy(), np.zeros((3, side, side), np.float32)
        for t in reversed(range(steps)):
            gradients = {"new": new, "now": now, "before": before, "speed": found}
            wave_step.backward(start.shape, fields[t + 2], fields[t + 1], fields[t], speed, gradients=gradients)
            new, now, before = now, before, new  # what is left in `new` is on the edge, which has no effect
        return found

    gradient = jax.jit(jax.grad(_wave_in_jax), static_argnums=2)
    return ours, {"JAX": lambda: gradient(speed, start, steps).block_until_ready()}


DT = np.float32(0.01)


@fa.kernel
def pull(force, x, springs):
    a, b = springs[fa.global_id()]
    d = x[b] - x[a]
    tension = 50 * d * (1 - 1 / np.linalg.norm(d))
    force[a] += tension
    force[b] -= tension


@fa.kernel
def move(next_x, next_v, x, v, force):
    i = fa.global_id()
    speed = v[i] + DT * force[i]
    next_v[i], next_x[i] = speed, x[i] + DT * speed


Vectors = wp.array(dtype=wp.vec3)


@wp.kernel
def _pull(force: Vectors, x: Vectors, springs: wp.array2d(dtype=wp.int32)):
    a, b = springs[wp.tid(), 0], springs[wp.tid(), 1]
    d = x[b] - x[a]
    tension = 50.0 * d * (1.0 - 1.0 / wp.length(d))
    wp.atomic_add(force, a, tension)
    wp.atomic_sub(force, b, tension)


@wp.kernel
def _move(next_x: Vectors, next_v: Vectors, x: Vectors, v: Vectors, force: Vectors):
    i = wp.tid()
    speed = v[i] + 0.01 * force[i]
    next_v[i] = speed
    next_x[i] = x[i] + 0.01 * speed


def cloth(side=100, steps=40):
    nodes, count = np.arange(side * side, dtype=np.int32).reshape(side, side), side * side
    springs = np.concatenate([np.stack([e[:-1].ravel(), e[1:].ravel()], 1) for e in (nodes, nodes.T)])
    flat = np.stack([*np.indices((side, side)), nodes * 0], 2).reshape(-1, 3)
    start = (flat + np.random.default_rng(0).normal(0, 0.1, flat.shape)).astype(np.float32)
    x, v, force = np.zeros((3, steps + 1, count, 3), np.float32)

    def ours():
        x[0], force[:] = start, 0
        for t in range(steps):
            pull.launch(len(springs), force[t], x[t], springs)
            move.launch(count, x[t + 1], v[t + 1], x[t], v[t], force[t])
        d_next_x, (d_next_v, d_x, d_v, d_force) = x[-1] - flat.astype(np.float32), np.zeros((4, count, 3), np.float32)
        for t in reversed(range(steps)):
            d_force[:] = 0
            gradients = {"next_x": d_next_x, "next_v": d_next_v, "x": d_x, "v": d_v, "force": d_force}
            move.backward(count, x[t + 1], v[t + 1], x[t], v[t], force[t], gradients=gradients)
            pull.backward(len(springs), force[t], x[t], springs, gradients={"force": d_force, "x": d_x})
            d_next_x, d_next_v, d_x, d_v = d_x, d_v, d_next_x, d_next_v
        return d_next_v

    xs, vs, forces = ([wp.zeros(count, wp.vec3, requires_grad=True) for _ in range(steps + 1)] for _ in range(3))
    pairs = wp.array(springs)

    def taped():
        xs[0].assign(start)
        for each in forces:
            each.zero_()
        with wp.Tape() as tape:
            for t in range(steps):
                wp.launch(_pull, len(springs), [forces[t], xs[t], pairs])
                wp.launch(_move, count, [xs[t + 1], vs[t + 1], xs[t], vs[t], forces[t]])
        tape.backward(grads={xs[-1]: wp.array(xs[-1].numpy() - flat, wp.vec3)})
        found = vs[0].grad.numpy().copy()
        tape.zero()
        return found

    return ours, {"Warp": taped}


PROGRAMS = (
    Program("gradient of a wave, 100 steps of 300^2", wave, 1e-3),
    Program("gradient of cloth, 100^2", cloth, 1e-3),
)
