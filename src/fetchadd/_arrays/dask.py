"""Dask's arrays, which are lazy, and its series and frames, which are computed when they are read."""

from typing import TYPE_CHECKING

import numpy as np

from fetchadd._arrays.adapter import Adapter

if TYPE_CHECKING:
    import dask.array as da


class Dask(Adapter):
    def holds_columns(self, value: object) -> bool:
        return not self.waiting_on(value)

    def waiting_on(self, value: object) -> str:
        return "dask" if hasattr(value.__class__, "chunks") else ""

    def joined(self, real: "da.Array", imag: "da.Array") -> "da.Array":
        return real.map_blocks(Adapter().joined, imag, dtype=np.result_type(real.dtype, np.complex64))


ADAPTER = Dask()
