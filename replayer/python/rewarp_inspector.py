"""Runs in a throw-away copy of the recorded Python, 3.10 or later, to describe its values.

The copy can open no file and call no GPU. So this imports nothing, and never asks a tensor for its elements.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    # A name, a text, and where a tensor lies, in JSON.
    Answer = tuple[str, str, str]

MOST_ITEMS = 50
MOST_DEPTH = 4
MOST_SEARCHED = 20_000
MOST_CHARACTERS = 4000
BRIEF_CHARACTERS = 200
BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}
PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
# What expressions have made. The server reads its memory once this code has returned.
KEPT: list[object] = []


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
            raise TypeError("a tensor on a GPU can be indexed only by integers, slices, None and ...")
        elif -size <= part < size:
            self.address += part.__index__() % size * stride
        else:
            raise IndexError(f"index {part} is out of range for an axis of size {size}")


class Index:
    def __getitem__(self, index: "Any") -> "Any":
        return index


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
    if hasattr(type(value), "__cuda_array_interface__"):
        interface = value.__cuda_array_interface__
        dtype = sys.modules["numpy"].dtype(interface["typestr"])
        strides = interface.get("strides") or dense_strides(interface["shape"], dtype.itemsize)
        return Tensor(element_name(dtype), interface["data"][0], interface["shape"], strides, "cuda")
    return None


def text_of(value: "Any", is_brief: bool, depth: int = 0) -> str:
    """Like `repr`, which for a tensor in a container would call the GPU."""
    if tensor := tensor_of(value):
        return repr(tensor)
    if type(value) in PLAIN or is_instance(value, "numpy", "generic"):
        return repr(value)
    is_dict = isinstance(value, dict)
    if not is_dict and type(value) not in BRACKETS:
        return f"<{type(value).__qualname__} object>" if is_brief else repr(value)
    if depth == MOST_DEPTH:
        return "..."
    texts = []
    for _, item in zip(range(MOST_ITEMS), value, strict=False):
        text = text_of(item, is_brief, depth + 1)
        texts.append(f"{text}: {text_of(value[item], is_brief, depth + 1)}" if is_dict else text)
    if len(value) > MOST_ITEMS:
        texts.append("...")
    if type(value) is set and not value:
        return "set()"
    brackets = "{}" if is_dict else BRACKETS[type(value)]
    comma = "," if type(value) is tuple and len(value) == 1 else ""
    return f"{brackets[0]}{', '.join(texts)}{comma}{brackets[1]}"


def describe(name: str, value: object, is_brief: bool) -> "Answer":
    tensor = tensor_of(value)
    text = text_of(value, is_brief)
    most = BRIEF_CHARACTERS if is_brief else MOST_CHARACTERS
    return name, text[:most] + "..." * (len(text) > most), tensor.json() if tensor else ""


def item_of(base: "Any", index: "Any") -> "Any":
    """An element of a tensor stays where it is, so that its writes can be found."""
    tensor = tensor_of(base)
    if tensor is None:
        return base[index]
    try:
        return tensor[index]
    except TypeError:
        if tensor.device != "cpu":
            raise
        return base[index]


def evaluate(frame: "FrameType", expression: str) -> "Any":
    """A comprehension sees only globals, so the frame's variables become those."""
    names = {**frame.f_globals, **frame.f_locals, "__index": Index()}
    for at in reversed([at for at, it in enumerate(expression) if it == "["]):
        try:
            compile(expression[:at], "<debugger>", "eval")
            # Only a name, or a chain of members, items and calls, binds as tightly as an index.
            compile(f"{expression[:at]}.member = 0", "<debugger>", "exec")
            compile(f"__index{expression[at:]} = 0", "<debugger>", "exec")
        except SyntaxError:
            continue
        if expression.endswith("]") and "," not in outside_brackets(expression):
            return item_of(evaluate(frame, expression[:at]), eval(f"__index{expression[at:]}", names))
        break
    return eval(expression, names)


def outside_brackets(expression: str) -> str:
    depth = 0
    outside = ""
    for character in expression:
        depth += (character in "([{") - (character in ")]}")
        outside += character if depth == 0 else ""
    return outside


def value(frame: "FrameType", expression: str) -> "list[Answer]":
    return [describe(expression, evaluate(frame, expression), is_brief=False)]


def condition(frame: "FrameType", expression: str) -> "list[Answer]":
    return [("", "True", "")] if eval(expression, {**frame.f_globals, **frame.f_locals}) else []


def local_values(frame: "FrameType", _: str) -> "list[Answer]":
    answers = []
    for name, it in list(frame.f_locals.items()):
        is_definition = isinstance(it, (type, type(sys), type(value))) and frame.f_locals is frame.f_globals
        if is_definition or name.startswith("__"):
            continue
        try:
            answers.append(describe(name, it, is_brief=True))
        except Exception as error:
            answers.append((name, f"<{type(it).__qualname__} object: {error}>", ""))
    return answers


def members(name: str, value: "Any") -> "list[tuple[str, object]]":
    """What a variable holds that may be or hold a tensor, each with an expression for it."""
    if is_instance(value, "torch", "Tensor"):
        return [(f"{name}.grad", value.grad)] if value.is_leaf else []
    if is_instance(value, "torch.nn", "Module"):
        parts = {**value._parameters, **value._buffers, **value._modules}
        return [(f"{name}[{key}]" if key.isdigit() else f"{name}.{key}", it) for key, it in parts.items()]
    if type(value) is dict and len(value) <= MOST_ITEMS:
        return [(f"{name}[{key!r}]", it) for key, it in value.items() if type(key) in PLAIN]
    if type(value) in (list, tuple) and len(value) <= MOST_ITEMS:
        return [(f"{name}[{index}]", it) for index, it in enumerate(value)]
    return []


def named_tensors(frame: "FrameType", _: str) -> "list[Answer]":
    """The shorter expressions come first."""
    answers = []
    seen = set()
    waiting = [(name, it) for name, it in list(frame.f_locals.items()) if not name.startswith("__")]
    for name, it in waiting:
        if id(it) in seen or len(seen) > MOST_SEARCHED:
            continue
        seen.add(id(it))
        try:
            if tensor := tensor_of(it):
                answers.append((name, "", tensor.json()))
            waiting += members(name, it)
        except Exception:
            continue
    return answers


def reply(ask: "Callable[[FrameType, str], list[Answer]]", thread: int, callers: int, text: str) -> bytes:
    """Asks in the frame of `thread` that has so many `callers`."""
    try:
        frames = [sys._current_frames()[thread]]
        while caller := frames[-1].f_back:
            frames.append(caller)
        fields = ["", *(field for answer in ask(frames[-1 - callers], text.strip()) for field in answer)]
    except BaseException as error:
        fields = [f"{type(error).__name__}: {error}"]
    return "\0".join(it.replace("\0", "\\0") for it in fields).encode("utf-8", "backslashreplace")
