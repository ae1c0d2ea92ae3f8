"""`aggregate` on values as they lie: in chunks, with nulls, as several columns, or with more axes than the labels.

Each function here gives None if it cannot serve, and the values must be made one array with a label for each.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from fetchadd._arrays.columns import Piece, Values, flat
from fetchadd._arrays.views import Foreign, HostArray
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.site import Site
from fetchadd._model.dtypes import find_dtype
from fetchadd._ops.drift import sums_exactly
from fetchadd._ops.groups.columns import ticks
from fetchadd._ops.groups.requests import Options, Request, request_for
from fetchadd._ops.groups.results import finished, given, read, refuse_lost_gradient, with_nulls
from fetchadd._ops.groups.rows import Rows, arrange
from fetchadd._ops.groups.stepping import MOST_COLUMNS, spans_of, stepped
from fetchadd._ops.shapes import checked_axis


def _steps(site: Site, request: Request, rows: int, options: Options) -> bool:
    is_exact = options.exact or sums_exactly(site, rows)
    return request.tally.steps and len(request.merged) == len(request.outputs) and not (site.device or is_exact)


def _holds_numbers(column: Foreign, rank: int) -> bool:
    if not isinstance(column, Values) or column.pieces[0].data.ndim != rank:
        return False
    return bool(column.pieces[0].data.dtype.kind in "Mm" or find_dtype(column.pieces[0].data.dtype))


def _clean(piece: Piece) -> Piece:
    return piece._replace(data=as_array("a", ticks(piece.data))[0])


def _nulls(column: Values) -> HostArray:
    data, valid = flat("a", column)
    return np.zeros(data.shape, bool) if valid is None else ~valid


def _mended(
    site: Site,
    results: list[Foreign],
    request: Request,
    group_idx: Foreign,
    column: Values,
    axis: int | None,
    options: Options,
) -> list[Foreign]:
    results = [given(site, each, e.dtype, options.order) for each, e in zip(results, request.outputs, strict=True)]
    if all(each.mask is each.bits is None for each in column.pieces):
        return results
    return with_nulls(results, request, group_idx, partial(_nulls, column), axis, options)


def of_columns(group_idx: Foreign, columns: Sequence[Foreign], options: Options) -> list[list[Foreign]] | None:
    """Gives each column's results."""
    site, labels, nothing, masks, *_ = read(group_idx, 0.0, None, None, options.device)
    if not all(_holds_numbers(each, 1) for each in columns):
        return None
    count = labels[0].shape[-1] if labels[0].ndim else -1
    requests = [request_for(options, e.pieces[0].data.dtype.newbyteorder("="), count, site.float) for e in columns]
    if any(sum(len(piece.data) for piece in each.pieces) != count for each in columns):
        return None
    if not all(_steps(site, each, count, options) for each in requests):
        return None
    rows, results = arrange(site, labels, nothing, masks, options.size, None, options.drops), []
    with suppress(FloatingPointError, MemoryError):
        for first in range(0, len(columns), MOST_COLUMNS):
            some = slice(first, first + MOST_COLUMNS)
            tallies = tuple(each.tally for each in requests[some])
            table, shape = stepped(tallies, rows, [[*map(_clean, each.pieces)] for each in columns[some]])
            for request, column, (lo, hi) in zip(requests[some], columns[some], spans_of(tallies), strict=True):
                own = table[:, lo:hi] if len(tallies) > 1 else table
                found = finished(site, request.tally, request.outputs, options, [own], shape)
                results.append(_mended(site, found, request, group_idx, column, None, options))
        return results
    return None


def labels_along(group_idx: Foreign, shape: tuple[int, ...], axis: int, options: Options) -> Rows | None:
    """Reads labels that are the same for every line along an axis."""
    site, (labels,), nothing, masks, *_ = read(group_idx, 0.0, None, axis, options.device)
    if site.device or labels.shape != (shape[axis],):
        return None
    return arrange(site, [labels], nothing, masks, options.size, None, options.drops)


def along_axis(group_idx: Foreign, a: Foreign, axis: int, options: Options) -> list[Foreign] | None:
    """For values that have several axes."""
    is_masked = isinstance(a, np.ndarray) and hasattr(a, "mask")
    site, _, values, _, held, *_ = read(group_idx, a.data if is_masked else a, None, axis, options.device)
    request, axis = request_for(options, held, values.size, site.float), checked_axis(axis, values.ndim)
    refuse_lost_gradient(site, a, request)
    if not _steps(site, request, values.size, options) or not (
        rows := labels_along(group_idx, values.shape, axis, options)
    ):
        return None
    from fetchadd._ops.groups.along import along

    column = Values([Piece(values, np.ma.getmaskarray(a) if is_masked and a.mask is not np.ma.nomask else None)])
    with suppress(FloatingPointError, MemoryError):
        finish = partial(finished, site, request.tally, request.outputs, options)
        found = along(request.tally, rows, column.pieces[0], axis, finish)
        return _mended(site, found, request, group_idx, column, axis, options)
    return None
