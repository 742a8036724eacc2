"""Tells where the elements of each framework's arrays lie, without asking for them."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKED_ELEMENTS = ("int2", "uint2", "int4", "uint4", "float4")
# What expressions have made. The server reads its memory once this code has returned.
KEPT: list[object] = []


class NoView(Exception):
    """Only integers, slices, `None` and `...` make a view."""


class Tensor:
    """Where a tensor's elements lie. Strides are in bytes."""

    def __init__(self, element: str, address: int, shape: "Any", strides: "Any", device: str) -> None:
        self.element = element
        self.address = address
        self.shape = [int(it) for it in shape]
        self.strides = [int(it) for it in strides]
        self.device = device

    def __repr__(self) -> str:
        return f"<{self.element} {self.shape} on {self.device}>"

    def json(self) -> str:
        return repr(vars(self)).replace("'", '"')

    def extent(self, item_bytes: int) -> range:
        """The addresses over which the elements are spread."""
        if 0 in self.shape:
            return range(self.address, self.address)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        lowest = self.address + sum(it for it in reaches if it < 0)
        return range(lowest, self.address + sum(it for it in reaches if it > 0) + item_bytes)

    def __getitem__(self, index: "Any") -> "Tensor":
        """The frameworks' own indexing calls the GPU's runtime."""
        parts = list(index) if isinstance(index, tuple) else [index]
        spare = len(self.shape) - sum(it is not None and it is not ... for it in parts)
        if spare < 0:
            raise IndexError(f"too many indices for shape {self.shape}")
        at = next((at for at, it in enumerate(parts) if it is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * spare
        view = Tensor(self.element, self.address, [], [], self.device)
        axes = zip(self.shape, self.strides, strict=True)
        for part in parts:
            if part is None:
                view.shape.append(1)
                view.strides.append(0)
            else:
                view.add_axis(part, *next(axes))
        return view

    def add_axis(self, part: "Any", size: int, stride: int) -> None:
        if isinstance(part, slice):
            chosen = range(size)[part]
            self.address += chosen.start * stride if chosen else 0
            self.shape.append(len(chosen))
            self.strides.append(chosen.step * stride)
        elif isinstance(part, bool) or not hasattr(part, "__index__") or tensor_of(part):
            raise NoView
        elif -size <= part < size:
            self.address += part.__index__() % size * stride
        else:
            raise IndexError(f"index {part} is out of range for an axis of size {size}")


def is_instance(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def dense_strides(shape: "Any", item_bytes: int) -> list[int]:
    strides: list[int] = []
    for size in reversed(shape):
        strides.insert(0, item_bytes)
        item_bytes *= size
    return strides


def element_name(dtype: "Any") -> str:
    """numpy's own `name` may import a module."""
    if not dtype.isnative:
        return "big-endian"
    kinds = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
    if dtype.kind in kinds and dtype.type.__module__ == "numpy":
        return f"{kinds[dtype.kind]}{8 * dtype.itemsize}"
    return str(dtype.type.__name__).rstrip("_")


def of_torch(value: "Any") -> Tensor:
    if str(value.layout) != "torch.strided" or value.is_nested or value.is_conj() or value.is_neg():
        raise TypeError("a sparse, nested, conjugated or negated tensor is unsupported")
    strides = [it * value.element_size() for it in value.stride()]
    element = str(value.dtype).removeprefix("torch.")
    return Tensor(element, value.data_ptr(), value.shape, strides, str(value.device))


def is_of_jax(value: object) -> bool:
    """A tracer, which stands for an array while a function is compiled, is none."""
    return is_instance(value, "jax._src.array", "ArrayImpl")


def of_jax(value: "Any") -> Tensor:
    if value.is_deleted():
        raise TypeError("the array has been deleted or donated")
    if not value.is_fully_replicated:
        raise TypeError("the array is sharded; name one of its `addressable_shards[N].data`")
    if not value.is_ready():
        raise TypeError("JAX has yet to compute the array; go on until the program has waited for it")
    value = value.addressable_data(0)
    layout = value.format.layout
    if layout.tiling or element_name(value.dtype).startswith(PACKED_ELEMENTS):
        raise TypeError("a tiled or packed array is unsupported")
    axes = list(layout.major_to_minor)
    ordered = dense_strides([value.shape[axis] for axis in axes], value.dtype.itemsize)
    strides = [ordered[axes.index(axis)] for axis in range(value.ndim)]
    device = "cpu" if value.device.platform == "cpu" else str(value.device)
    return Tensor(element_name(value.dtype), value.unsafe_buffer_pointer(), value.shape, strides, device)


def tensor_of(value: "Any") -> "Tensor | None":
    if isinstance(value, Tensor):
        return value
    KEPT.append(value)
    if is_instance(value, "torch", "Tensor"):
        return of_torch(value)
    if is_instance(value, "numpy", "ndarray") and value.dtype.kind not in "OSUMm" and not value.dtype.names:
        address = value.__array_interface__["data"][0]
        return Tensor(element_name(value.dtype), address, value.shape, value.strides, "cpu")
    if is_instance(value, "cupy", "ndarray"):
        device = f"cuda:{value.data.device_id}"
        return Tensor(element_name(value.dtype), value.data.ptr, value.shape, value.strides, device)
    if is_of_jax(value):
        return of_jax(value)
    if hasattr(type(value), "__cuda_array_interface__"):
        interface = value.__cuda_array_interface__
        dtype = sys.modules["numpy"].dtype(interface["typestr"])
        strides = interface.get("strides") or dense_strides(interface["shape"], dtype.itemsize)
        return Tensor(element_name(dtype), interface["data"][0], interface["shape"], strides, "cuda")
    return None
