"""Lets an expression compute with arrays of a GPU, by giving it copies on the CPU."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .arrays import Tensor, is_instance, is_of_jax, of_torch, tensor_of

# The server answers a `pread` of this descriptor with the device's memory at the offset.
DEVICE_MEMORY = 0x7FFF_FFF0
MOST_COPIED_BYTES = 1 << 30
MOST_CONTAINER_DEPTH = 4
# What PyTorch answers without a tensor's elements, apart from properties.
METADATA = (
    "__hash__ __len__ data_ptr dim element_size get_device is_complex is_conj is_contiguous is_floating_point "
    "is_neg ndimension nelement numel size storage_offset stride untyped_storage"
).split()
# The properties that make a view.
VIEWS = ("T", "mT", "H", "mH", "real", "imag", "data")


class Copy:
    """The memory over which an array's elements are spread."""

    def __init__(self, tensor: "Tensor", item_bytes: int) -> None:
        self.device = tensor.device
        self.extent = tensor.extent(item_bytes)
        if len(self.extent) > MOST_COPIED_BYTES:
            raise ValueError("the array is too large to be copied")
        try:
            self.original = sys.modules["posix"].pread(DEVICE_MEMORY, len(self.extent), self.extent.start)
        except OSError:
            raise ValueError(f"the memory at {self.extent.start:#x} is unavailable here") from None
        # No framework takes an empty buffer.
        self.bytes = bytearray(self.original or item_bytes)
        self.address = 0


class Copies:
    """While it is entered, PyTorch's functions get copies in the place of tensors on a GPU."""

    def __init__(self) -> None:
        self.made: list[Copy] = []
        # By the address, type, shape and strides, so that a change in place lasts through the expression.
        self.tensors: dict[str, Any] = {}
        self.mode: Any = None

    def __enter__(self) -> "Copies":
        base = getattr(sys.modules.get("torch.overrides"), "TorchFunctionMode", None)
        if base:
            self.mode = type("Copying", (base,), {"__torch_function__": lambda _, *call: self.call(*call)})()
            self.mode.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        if self.mode:
            self.mode.__exit__(*error)

    def call(self, function: "Any", _: object, arguments: "Any" = (), keywords: "Any" = None) -> "Any":
        name = getattr(function, "__name__", "")
        is_property = name == "__get__" and getattr(function.__self__, "__name__", "") not in VIEWS
        if not is_property and name not in METADATA:
            # No other thread runs in this copy of the process.
            sys.modules["torch"].set_num_threads(1)
            arguments, keywords = replaced((arguments, keywords), self.of_torch)
        return function(*arguments, **keywords or {})

    def of_torch(self, value: "Any") -> "Any":
        if not is_instance(value, "torch", "Tensor") or not value.is_cuda:
            return value
        tensor = of_torch(value)
        if tensor.json() not in self.tensors:
            copy = Copy(tensor, value.element_size())
            flat = sys.modules["torch"].frombuffer(copy.bytes, dtype=value.dtype)
            copy.address = flat.data_ptr()
            self.made.append(copy)
            self.tensors[tensor.json()] = flat.as_strided(value.shape, value.stride())
        return self.tensors[tensor.json()]

    def in_numpy(self, value: "Any") -> "Any":
        """Other frameworks cannot be steered to the CPU, so numpy takes their place."""
        is_foreign = is_of_jax(value) or hasattr(type(value), "__cuda_array_interface__")
        if not is_foreign or is_instance(value, "torch", "Tensor") or not (tensor := tensor_of(value)):
            return value
        numpy = sys.modules["numpy"]
        copy = Copy(tensor, value.dtype.itemsize)
        offset = tensor.address - copy.extent.start
        array = numpy.ndarray(tensor.shape, value.dtype, copy.bytes, offset, tensor.strides)
        copy.address = array.__array_interface__["data"][0] - offset
        self.made.append(copy)
        return array

    def substitute(self, names: "dict[str, Any]", used: "set[str]") -> None:
        for name in used & names.keys():
            count = len(self.made)
            copied = replaced(names[name], self.in_numpy)
            if len(self.made) > count:
                names[name] = copied
        frameworks = [sys.modules[it] for it in ("cupy", "jax.numpy") if it in sys.modules]
        for name in used & names.keys():
            if self.made and any(names[name] is it for it in frameworks):
                names[name] = sys.modules["numpy"]

    def original_of(self, tensor: "Tensor") -> "Tensor | None":
        """A view of a copy that is as it was made is that view of the original."""
        for copy in self.made:
            offset = tensor.address - copy.address
            if 0 <= offset < len(copy.extent) and copy.bytes == copy.original:
                address = copy.extent.start + offset
                return Tensor(tensor.element, address, tensor.shape, tensor.strides, copy.device)
        return None


def replaced(value: "Any", replace: "Any", depth: int = 0) -> "Any":
    if depth > MOST_CONTAINER_DEPTH:
        return value
    if type(value) in (list, tuple):
        return type(value)(replaced(it, replace, depth + 1) for it in value)
    if type(value) is dict:
        return {key: replaced(it, replace, depth + 1) for key, it in value.items()}
    return replace(value)
