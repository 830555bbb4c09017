"""Numba's classes of arrays, over Treadle's."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from treadle import runtime
from treadle.core import ArgumentError
from treadle.core.dtypes import array_dtype
from treadle.numba import errors, storage, types
from treadle.numba.cuda.streams import inside
from treadle.runtime.internal import as_shape, imported, strided, unchecked_view


class Interface(dict[str, Any]):
    """A CUDA array interface. Off a GPU it has no `data`, and only Treadle can use it."""

    def __init__(self, array: Any, is_dense: bool) -> None:
        strides = None if is_dense else array.strides
        super().__init__(version=3, shape=array.shape, typestr=array.dtype.str, strides=strides)
        self.update({"stream": None} | ({} if array.size else {"data": (0, False)}))
        self.update(getattr(array, "__cuda_array_interface__", {}))
        if (dtype := storage.named(array.dtype.names)) is not None:
            self.update(typestr=dtype.str, descr=dtype.descr)
        self.array = array

    def __missing__(self, key: str) -> NoReturn:
        raise KeyError(f"{key}: this array has no address on a GPU. Use DLPack, or copy it.")


class DeviceNDArray:
    """An array on a device."""

    __cuda_ndarray__ = True
    _strides: tuple[int, ...] = ()  # where Treadle's differ, for an axis of one element
    _owner: object = None  # another library's array, if the memory is that one's

    def __init__(
        self, shape: Any, strides: Any, dtype: Any, stream: Any = 0, gpu_data: Any = None
    ) -> None:
        if gpu_data is not None:
            raise errors.missing("gpu_data", errors.DRIVER)
        shape = (shape,) if np.ndim(shape) == 0 else tuple(shape)
        with inside(stream):
            self._array = _allocated(shape, storage.stored(np.dtype(dtype)), strides)
        self.stream = stream

    @classmethod
    def _wrapping(cls, array: runtime.Array, stream: Any = 0, owner: object = None) -> Self:
        self = object.__new__(cls)
        self._array, self.stream, self._owner = array, stream, owner
        return self

    shape = property(lambda self: self._array.shape)
    strides = property(lambda self: self._strides or self._array.strides)
    dtype = property(lambda self: storage.shown(self._array.dtype))
    ndim = property(lambda self: self._array.ndim)
    size = property(lambda self: self._array.size)
    nbytes = alloc_size = property(lambda self: self._array.nbytes)
    T = property(lambda self: self.transpose())

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    @cached_property
    def _type(self) -> types.Type:
        return types.typeof(self)

    @property
    def _numba_type_(self) -> Any:
        """For a real Numba's `typeof`."""
        numba, own = sys.modules["numba"], self._type
        element = numba.from_dtype(self.dtype)
        is_array = isinstance(own, types.Array)
        return (
            numba.types.Array(element, self.ndim, getattr(own, "layout", ""))
            if is_array
            else element
        )

    def is_c_contiguous(self) -> bool:
        return self._array.is_contiguous

    def is_f_contiguous(self) -> bool:
        return self._array.T.is_contiguous

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Sets the elements to those of a host or device array of the same shape and dtype."""
        source = unwrapped(ary)
        source = source if isinstance(source, runtime.Array) else np.asarray(source)
        _check_alike(self, source)
        with self._working(stream):
            if isinstance(source, runtime.Array):
                source = source.to(self._array.runtime)
            else:
                source = storage.to_stored(source)
            self._array.copy_from(source.reshape(self.shape))

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """The values, in `ary` or a new array. It waits for them, whatever the stream."""
        with self._working(stream):
            values = self._array.T.numpy().T if self._is_fortran() else self._array.numpy()
        values = storage.to_shown(values)
        if ary is None:
            return values
        _check_alike(self, ary)
        np.asarray(ary)[...] = values.reshape(ary.shape)
        return ary

    def _working(self, stream: Any) -> AbstractContextManager[None]:
        return beside_owners([self], stream or self.stream)

    def _is_fortran(self) -> bool:
        return not self.is_c_contiguous() and self.is_f_contiguous()

    def _derived(self, array: runtime.Array, stream: Any = 0) -> DeviceNDArray:
        return DeviceNDArray._wrapping(array, stream or self.stream, self._owner)

    def bind(self, stream: Any = 0) -> Self:
        """The same array, whose copies go to this stream."""
        return self._wrapping(self._array, stream, self._owner)

    def transpose(self, axes: Any = None) -> DeviceNDArray:
        """A copy, as in Numba, unless the axes stay in their order."""
        if axes is not None and tuple(axes) == tuple(range(self.ndim)):
            return self
        with self._working(0):
            return self._derived(self._array.transpose(axes).copy())

    def reshape(self, *newshape: Any, order: str = "C") -> DeviceNDArray:
        """A view."""
        shape = newshape[0] if len(newshape) == 1 else newshape
        shape = (shape,) if np.ndim(shape) == 0 else tuple(shape)
        if order not in ("C", "F", "A"):
            raise ArgumentError(f'order is {order!r}, but must be "C", "F" or "A".')
        is_reversed = order == "F" or (order == "A" and self._is_fortran())
        source = self._array.T if is_reversed else self._array
        view = source.reshape(shape[::-1] if is_reversed else shape)
        if view.size and view.allocation_id != source.allocation_id:
            raise errors.MissingError("This operation requires copying. Reshape a dense copy.")
        return self._derived(view.T if is_reversed else view)

    def ravel(self, order: str = "C", stream: Any = 0) -> DeviceNDArray:
        """A view with one axis."""
        return self.reshape(self.size, order=order).bind(stream or self.stream)

    def squeeze(self, axis: Any = None, stream: Any = 0) -> DeviceNDArray:
        """A view without axes of one element."""
        shape = np.broadcast_to(0, self.shape).squeeze(axis).shape
        return self._derived(self._array.reshape(shape), stream)

    def view(self, dtype: Any) -> DeviceNDArray:
        """The same bytes as another dtype."""
        return self._derived(self._array.view(storage.stored(np.dtype(dtype))))

    def split(self, section: int, stream: Any = 0) -> Iterator[DeviceNDArray]:
        """Views of `section` elements each, of an array with one axis."""
        if self.ndim != 1:
            raise ArgumentError(f"split takes an array of one axis, not of shape {self.shape}.")
        for start in range(0, self.size, section):
            yield self._derived(self._array[start : start + section], stream)

    def getitem(self, item: Any, stream: Any = 0) -> Any:
        """A view, or for one element the number itself."""
        view = self._array[item]
        if view.ndim:
            result = self._derived(view, stream)
            if 1 in view.shape and view.size and view.allocation_id == self._array.allocation_id:
                model = as_strided(np.empty(1, self._array.dtype), self.shape, self.strides)
                result._strides = model[item].strides  # a view too, so nothing is read
            return result
        if storage.shown(view.dtype).names:
            return DeviceRecord._wrapping(view, stream or self.stream, self._owner)
        with self._working(stream):
            return storage.to_shown(view.numpy())[()]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        with self._working(stream):
            value = unwrapped(value)
            dtype = storage.shown(
                self._array[key].dtype if isinstance(key, str) else self._array.dtype
            )
            if storage.stored(dtype) is dtype:
                value = value if isinstance(value, runtime.Array) else np.asarray(value)
            elif not isinstance(value, runtime.Array):
                value = storage.to_stored(np.asarray(value, dtype))
            elif (given := storage.shown(value.dtype)) != dtype:
                raise ArgumentError(
                    f"A device array of {given} cannot become {dtype}. Convert it on the host."
                )
            self._array[key] = value

    __getitem__, __setitem__ = getitem, setitem

    def __len__(self) -> int:
        return len(self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ArgumentError("`copy=False` is not supported: the host always gets a copy.")
        return np.asarray(self.copy_to_host(), dtype)

    def __treadle_array__(self) -> Any:
        """Work on another library's memory must still wait, as it does through DLPack."""
        return self._array if self._owner is None else self

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> Interface:
        return Interface(self._array, self.is_c_contiguous())

    get_ipc_handle = errors.refusing("get_ipc_handle", errors.DRIVER)


class DeviceRecord(DeviceNDArray):
    """One record on a device."""

    def __init__(self, dtype: Any, stream: Any = 0, gpu_data: Any = None) -> None:
        super().__init__((), (), dtype, stream, gpu_data)

    @cached_property
    def _type(self) -> types.Type:
        return types.from_dtype(self.dtype)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        values = super().copy_to_host(None if ary is None else as_host_array(ary), stream)
        return values if ary is None else ary

    def getitem(self, item: Any, stream: Any = 0) -> Any:
        if self._is_one_value(item):
            return self.copy_to_host(stream=stream)[item][()]
        return super().getitem(item, stream)

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        if not self._is_one_value(key):
            super().setitem(key, value, stream)
            return
        record = self.copy_to_host(stream=stream)
        record[key] = value
        self.copy_to_device(record, stream)

    __getitem__, __setitem__ = getitem, setitem

    def _is_one_value(self, key: Any) -> bool:
        """Such a field goes through the host, since it may be misaligned and have no view."""
        return isinstance(key, str) and key in self.dtype.names and self.dtype[key].kind != "V"


class MappedNDArray(np.ndarray[Any, Any]):
    """Host memory for kernels. A launch waits, and copies it unless the device can share it."""

    @property
    def __cuda_array_interface__(self) -> Interface:
        return Interface(np.asarray(self), self.flags.c_contiguous)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        if ary is None:
            return np.array(self)
        _check_alike(self, ary)
        ary[...] = self.reshape(ary.shape)
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        _check_alike(self, ary)
        self[...] = np.asarray(ary).reshape(self.shape)


ManagedNDArray = MappedNDArray


@contextmanager
def beside_owners(arrays: Iterable[DeviceNDArray], stream: Any) -> Iterator[None]:
    """Work in here, on `stream`, follows that of the arrays' owners, and ends before they go on."""
    views = [each for each in arrays if each._owner is not None]
    with inside(stream):
        for view in views:
            unwrapped(view._owner)  # which orders the stream after the owner's
        yield
    for view in views:
        view._array.runtime.synchronize()


def unwrapped(value: Any) -> Any:
    """A `td.Array` for an array on a device, and NumPy's for one on the host. Else `value`."""
    if isinstance(value, DeviceNDArray):
        return value._array
    if isinstance(value, np.ndarray):
        return np.asarray(value) if isinstance(value, MappedNDArray) else imported(value)
    if not hasattr(value, "__dlpack__"):
        interface = getattr(value, "__cuda_array_interface__", None)
        if isinstance(interface, Interface):
            return interface.array
    return imported(value)


def as_host_array(values: Any) -> np.ndarray[Any, Any]:
    """A record becomes an array of no axes, over its own memory."""
    array = np.asarray(values)
    return array.view((np.void, array.dtype)) if array.dtype.type is np.record else array


def _check_alike(a: Any, b: Any) -> None:
    if a.dtype != (dtype := storage.shown(b.dtype)):
        raise ArgumentError(f"incompatible dtype: {a.dtype} vs. {dtype}. Convert one first.")
    if [n for n in a.shape if n != 1] != [n for n in b.shape if n != 1]:
        raise ArgumentError(f"incompatible shape: {a.shape} vs. {b.shape}. Reshape one first.")


def _allocated(shape: tuple[Any, ...], dtype: np.dtype[Any], strides: Any) -> runtime.Array:
    if strides is None:
        return runtime.empty(shape, dtype)
    strides = (strides,) if np.ndim(strides) == 0 else tuple(strides)
    if len(strides) != len(shape) or any(step < 0 or step % dtype.itemsize for step in strides):
        raise ArgumentError(
            f"The strides {strides} must be one for each axis of {shape}, and each a whole number "
            f"of elements of {dtype.itemsize} bytes."
        )
    steps = tuple(step // dtype.itemsize for step in strides)
    layout = strided(array_dtype(dtype), as_shape(shape), steps, True)
    return unchecked_view(runtime.empty(layout.span // dtype.itemsize, dtype), layout)
