"""Dask's arrays, which are lazy, and its series and frames, which are computed when they are read."""

from fetchadd._arrays.adapter import Adapter
from fetchadd._arrays.views import Foreign


class Dask(Adapter):
    def holds_columns(self, value: Foreign) -> bool:
        return not self.waiting_on(value)

    def waiting_on(self, value: Foreign) -> str:
        return "dask" if hasattr(value.__class__, "chunks") else ""


ADAPTER = Dask()
