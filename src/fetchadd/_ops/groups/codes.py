"""Codes for numbers, on any device: the first of each key gets the next one."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from fetchadd._arrays.views import AnyArray, KernelArray
from fetchadd._kernel.kernel import kernel
from fetchadd._kernel.site import Site
from fetchadd._language.core import global_id
from fetchadd._model.dtypes import INT64
from fetchadd._ops.groups.hashing import FEW_ROWS, Table, of_few
from fetchadd._ops.groups.keys import NOT_A_TIME, Keys, keys_of
from fetchadd._plan.tracing import step

_PAIRS = keys_of(INT64, True)  # so that a pair with a missing part can be missing too


def coded(site: Site, keys: Keys, values: AnyArray, keeps_missing: bool = False) -> tuple[AnyArray, AnyArray]:
    """The codes as a result, and the row where each first appears."""
    if not site.device and values.shape[0] <= FEW_ROWS:
        return of_few(keys, values, keeps_missing)
    return step(_code_many, site, keys, values, keeps_missing)


def _code_many(site: Site, keys: Keys, values: AnyArray, keeps_missing: bool) -> tuple[AnyArray, AnyArray]:
    codes = site.result(values.shape)
    if site.device:
        from fetchadd._ops.groups.claiming import claimed

        return codes, cast(AnyArray, claimed(site, keys, values, keeps_missing, codes, len(values)))
    table = Table(keys, keeps_missing)
    for _ in table.batches(site.fetch(values), site.fetch(codes)):
        pass
    return codes, table.firsts


@kernel(bounds_check=False)
def _pair(inner: KernelArray, outer: KernelArray, outers: int, inners: int) -> None:
    a, b = np.int64(outer[global_id()]), inner[global_id()]
    inner[global_id()] = np.where((np.uint64(a) < np.uint64(outers)) & (b >= 0), a * inners + b, NOT_A_TIME)


def combined(
    site: Site, outer: AnyArray, outers: int, columns: Iterable[tuple[AnyArray, int]]
) -> tuple[AnyArray, AnyArray]:
    """As `coded`, for codes side by side. Each column after the first comes with its count, and is used as scratch.

    They are the digits of one key for as long as that has room, so most jobs hash only once.
    """
    for inner, inners in columns:
        if outers * inners >= 1 << 63:
            outer, firsts = coded(site, _PAIRS, outer)
            if (outers := firsts.shape[0]) * inners >= 1 << 63:
                raise ValueError(
                    "the numbers of distinct keys in two columns multiply to 2**63, which is past the limit"
                )
        _pair.launch(inner.shape[0], inner, outer, outers, inners, device=site.device)
        outer, outers = inner, outers * inners
    return coded(site, _PAIRS, outer)


@kernel(bounds_check=False)
def _invert(ranks: KernelArray, order: KernelArray) -> None:
    ranks[order[global_id()]] = global_id()


@kernel(bounds_check=False)
def _recode(codes: KernelArray, ranks: KernelArray) -> None:
    if codes[global_id()] >= 0:
        codes[global_id()] = ranks[np.uint64(codes[global_id()])]


def renumber(site: Site, codes: AnyArray, order: AnyArray) -> None:
    _invert.launch(order.shape[0], ranks := site.empty(order.shape, INT64), order, device=site.device)
    _recode.launch(codes.shape[0], codes, ranks, device=site.device)
