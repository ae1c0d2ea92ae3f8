"""Copies of a call's arguments, on which `explain` can make the call."""

from copy import copy, deepcopy
from types import CellType, FunctionType, MemberDescriptorType

import numpy as np

from fetchadd._arrays.adapters import adapter_of, as_pairs, is_complex_array
from fetchadd._arrays.views import DeviceArray, Foreign, HostArray
from fetchadd._backends.device import Device
from fetchadd._kernel.arguments import as_array
from fetchadd._kernel.site import HOST, Site
from fetchadd._kernel.structures import is_plain_object

_UNCHANGING = (int, float, complex, np.generic, range, str, Device, type(None))
_MOST_WASTE = 16  # times a view's bytes, in the array that it is a view of


class Copier:
    """Copies every array that a call could change. NumPy's views of one array still overlap as they did."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[object, Foreign]] = {}  # with the original, so that its id stays its own

    def of(self, value: Foreign) -> Foreign:
        if id(value) not in self._made:
            self._made[id(value)] = value, value  # for a structure that holds itself
            self._made[id(value)] = value, self._copied(value)
        return self._made[id(value)][1]

    def of_function(self, function: FunctionType) -> FunctionType:
        """Makes one that has copies of the globals which it names, of its closure and of its defaults."""
        used = {
            name: self.of(each) for name, each in function.__globals__.items() if name in function.__code__.co_names
        }
        cells = tuple(self._of_cell(each) for each in function.__closure__ or ())
        twin = FunctionType(function.__code__, function.__globals__ | used, None, self.of(function.__defaults__), cells)
        twin.__kwdefaults__ = self.of(function.__kwdefaults__)
        return twin

    def _of_cell(self, cell: CellType) -> CellType:
        try:
            return CellType(self.of(cell.cell_contents))
        except ValueError:  # it is empty
            return cell

    def _copied(self, value: Foreign) -> Foreign:
        if isinstance(value, dict):
            (twin := copy(value)).update({name: self.of(each) for name, each in value.items()})
            return twin
        if type(value) is list:
            return [each if isinstance(each, _UNCHANGING) else self.of(each) for each in value]
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self.of, value))
        if isinstance(value, np.ndarray | np.void):
            return self._of_array(value) if value.flags.writeable else value
        if isinstance(value, np.random.Generator):
            return deepcopy(value)
        if is_plain_object(value) and not isinstance(value, _UNCHANGING):
            slots = [name for name in dir(type(value)) if isinstance(getattr(type(value), name), MemberDescriptorType)]
            twin = copy(value)
            for name in (*getattr(value, "__dict__", ()), *(each for each in slots if hasattr(value, each))):
                object.__setattr__(twin, name, self.of(getattr(value, name)))
            return twin
        return _of_foreign(value)

    def _of_array(self, array: HostArray | np.void) -> HostArray | np.void:
        if type(array) is np.ndarray and type(base := array.base) is np.ndarray and not array.dtype.hasobject:
            if base.flags.c_contiguous and base.flags.writeable and base.nbytes <= _MOST_WASTE * array.nbytes:
                offset = array.ctypes.data - base.ctypes.data
                return np.ndarray(array.shape, array.dtype, self.of(base), offset, array.strides)
        return array.copy(order="K")


def _of_foreign(value: Foreign) -> Foreign:
    adapter = adapter_of(value)
    if adapter.is_immutable or adapter.waiting_on(value) or isinstance(value, _UNCHANGING) or callable(value):
        return value
    if (own := adapter.copy(value)) is not None:
        return own
    is_complex = is_complex_array(value)
    try:
        array, obstacle = as_array("", as_pairs("", value) if is_complex else value)
    except TypeError:  # so no call can write it either
        return value
    if obstacle:
        return value
    if hasattr(value, "dims"):  # xarray's names matter
        return value.copy()
    own = Site.of(array).copy(array) if isinstance(array, DeviceArray) else array.copy()
    return HOST.fetch(own).view(f"c{2 * own.itemsize}")[..., 0] if is_complex else own
