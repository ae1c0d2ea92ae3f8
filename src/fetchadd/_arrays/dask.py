"""Dask's arrays, which are lazy, and its series and frames, which are computed when they are read."""

import numpy as np

from fetchadd._arrays.adapter import Adapter
from fetchadd._arrays.views import Foreign, HostArray


class Dask(Adapter):
    def holds_columns(self, value: Foreign) -> bool:
        return not self.waiting_on(value)

    def waiting_on(self, value: Foreign) -> str:
        return "dask" if hasattr(value.__class__, "chunks") else ""

    def joined(self, real: Foreign, imag: Foreign) -> Foreign:
        return real.map_blocks(_joined_block, imag, dtype=np.result_type(real.dtype, np.complex64))


def _joined_block(real: HostArray, imag: HostArray) -> Foreign:
    return Adapter().joined(real, imag)


ADAPTER = Dask()
