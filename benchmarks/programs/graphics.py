"""Programs that make pictures: rays through a tree, lines, and a fractal."""

import numba
import numpy as np

import fetchadd as fa
from benchmarks.programs.running import Program, as_loops, beside_numba, tuned


@fa.kernel
def trace(depth, low, high, children, spheres, eye):
    i, j = fa.global_ids()
    direction = np.array([(i + 0.5) / depth.shape[0] - 0.5, (j + 0.5) / depth.shape[1] - 0.5, 1.0])
    direction /= np.linalg.norm(direction)
    inverse, nearest = 1 / direction, 100.0
    stack, top = fa.private_array(32, np.int64), 1
    stack[0] = 0
    while top > 0:
        top -= 1
        node = stack[top]
        a, b = (low[node] - eye) * inverse, (high[node] - eye) * inverse
        if np.minimum(a, b).max() > min(np.maximum(a, b).min(), nearest):
            continue
        if children[node] >= 0:
            stack[top], stack[top + 1] = children[node], children[node] + 1
            top += 2
            continue
        offset = spheres[~children[node], :3] - eye
        along = offset @ direction
        inside = spheres[~children[node], 3] ** 2 - offset @ offset + along * along
        if inside > 0:
            nearest = min(nearest, along - np.sqrt(inside))
    depth[i, j] = nearest


def _trace_in_numba(flags):
    @tuned(**flags._asdict())
    def rays(size, depth, low, high, children, spheres, eye):
        ex, ey, ez = eye[0], eye[1], eye[2]
        for i in numba.prange(size[0]):
            stack = np.empty(32, np.int64)
            for j in range(size[1]):
                x, y = (i + 0.5) / size[0] - 0.5, (j + 0.5) / size[1] - 0.5
                z = 1 / np.sqrt(x * x + y * y + 1)
                x, y = x * z, y * z
                ix, iy, iz, nearest, top, stack[0] = 1 / x, 1 / y, 1 / z, 100.0, 1, 0
                while top > 0:
                    top -= 1
                    node = stack[top]
                    ax, ay, az = (low[node, 0] - ex) * ix, (low[node, 1] - ey) * iy, (low[node, 2] - ez) * iz
                    bx, by, bz = (high[node, 0] - ex) * ix, (high[node, 1] - ey) * iy, (high[node, 2] - ez) * iz
                    if max(min(ax, bx), min(ay, by), min(az, bz)) > min(max(ax, bx), max(ay, by), max(az, bz), nearest):
                        continue
                    if children[node] >= 0:
                        stack[top], stack[top + 1] = children[node], children[node] + 1
                        top += 2
                        continue
                    k = ~children[node]
                    ox, oy, oz = spheres[k, 0] - ex, spheres[k, 1] - ey, spheres[k, 2] - ez
                    along = ox * x + oy * y + oz * z
                    inside = spheres[k, 3] ** 2 - (ox * ox + oy * oy + oz * oz) + along * along
                    if inside > 0:
                        nearest = min(nearest, along - np.sqrt(inside))
                depth[i, j] = nearest

    return rays


def _tree(spheres):
    """The boxes of a tree that halves along the longest axis. A leaf's child is the inverse of its sphere's number."""
    members, boxes, children = [np.arange(len(spheres))], [], []
    for own in members:
        centres, radii = spheres[own, :3], spheres[own, 3:]
        boxes.append(((centres - radii).min(0), (centres + radii).max(0)))
        children.append(len(members) if len(own) > 1 else ~own[0])
        if len(own) > 1:
            members += np.array_split(own[centres[:, np.ptp(centres, axis=0).argmax()].argsort()], 2)
    return *(np.array(each) for each in zip(*boxes, strict=True)), np.array(children)


def rays(side=256, count=4000, frames=3):
    spheres = np.random.default_rng(0).random((count, 4)) * [4, 4, 4, 0.05] + [-2, -2, 3, 0.02]
    tree = _tree(spheres)

    def program(run):
        depths = np.zeros((frames, side, side))
        for frame, depth in enumerate(depths):
            run(trace, depth.shape, depth, *tree, spheres, np.array([0.1 * frame, 0, 0]))
        return depths

    return beside_numba(program, {trace: _trace_in_numba})


@fa.kernel
def draw(image, ends):
    i = fa.global_id()
    y, x, last_y, last_x = ends[i, 0], ends[i, 1], ends[i, 2], ends[i, 3]
    across, down = abs(last_x - x), -abs(last_y - y)
    step_x, step_y, error = 1 if x < last_x else -1, 1 if y < last_y else -1, across + down
    while True:
        image[y, x] += 1
        if x == last_x and y == last_y:
            break
        twice = 2 * error
        if twice >= down:
            error, x = error + down, x + step_x
        if twice <= across:
            error, y = error + across, y + step_y


def _draw_in_numba(flags):
    """Each thread has a copy of the image."""
    parts, some = numba.get_num_threads() if flags.parallel else 1, as_loops(draw, flags._replace(parallel=False))

    @tuned(**flags._asdict())
    def lines(count, image, ends):
        copies = np.zeros((parts - 1, image.shape[0], image.shape[1]), image.dtype)
        for part in numba.prange(parts):
            own = ends[count * part // parts : count * (part + 1) // parts]
            some(len(own), copies[np.int64(part) - 1] if part else image, own)
        for copy in copies:
            image += copy

    return lines


def lines(side=600, count=60_000, frames=4):
    random = np.random.default_rng(0)
    middles = random.integers(60, side - 60, (frames, count, 2))
    ends = np.concatenate([middles + random.integers(-60, 60, middles.shape) for _ in range(2)], 2)

    def program(run):
        image = np.zeros((side, side), np.int32)
        for frame in ends:
            run(draw, count, image, frame)
        return image

    return beside_numba(program, {draw: _draw_in_numba})


@fa.kernel
def escape(counts, left, top, pixel):
    i, j = fa.global_ids()
    x = y = 0.0
    count = 0
    while count < 200 and x * x + y * y < 4:
        x, y = x * x - y * y + (left + j * pixel), 2 * x * y + (top + i * pixel)
        count += 1
    counts[i, j] = count


def fractal(side=400, frames=3):
    def program(run):
        counts = np.zeros((frames, side, side), np.int32)
        for frame, picture in enumerate(counts):
            width = 2.5 / 2**frame
            run(escape, picture.shape, picture, -0.75 - width / 2, -width / 2, width / side)
        return counts.mean((1, 2))  # a few points on the edge depend on the rounding

    return beside_numba(program)


PROGRAMS = (
    Program("rays through a tree of 4,000 spheres", rays, 1e-6),
    Program("rasterising 240,000 lines", lines),
    Program("Mandelbrot zoom, 400^2", fractal, 1e-3),
)
