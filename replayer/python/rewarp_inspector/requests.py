"""Answers the server's requests for values, from inside the copy. `python/evaluate.rs` calls `reply`."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from .arrays import is_instance, tensor_of
    from .copies import Copies
    from .expressions import evaluate

MOST_ITEMS = 50
MOST_DEPTH = 4
FEW_ELEMENTS = 8
MOST_SEARCHED = 20_000
MOST_CHARACTERS = 4000
BRIEF_CHARACTERS = 200
BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}"}
PLAIN = (type(None), bool, int, float, complex, str, bytes, range)
DEFINITIONS = (type, type(sys), type(lambda: None))


class Answer:
    def __init__(self, name: str, value: object, text: str = "") -> None:
        self.name = name
        self.text = text
        self.object = id(value)
        # Where a tensor lies, in JSON.
        self.tensor = ""
        self.has_members = False
        self.is_from_copies = False

    def fields(self) -> list[str]:
        flags = [str(int(it)) for it in (self.has_members, self.is_from_copies)]
        return [self.name, self.text, str(self.object), self.tensor, *flags]


def text_of(value: "Any", is_brief: bool, depth: int = 0) -> str:
    """Like `repr`, which for a tensor in a container would call the GPU."""
    if tensor := tensor_of(value):
        # The server adds the values of one that is not in a container.
        is_wanted = depth > 0 and not is_brief and is_instance(value, "torch", "Tensor")
        return f"{tensor!r} {value.tolist()}" if is_wanted and value.numel() <= FEW_ELEMENTS else repr(tensor)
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


def members_of(value: "Any") -> "list[tuple[str, object]]":
    """What a value holds, each with what to add to an expression for the value."""
    if is_instance(value, "torch", "Tensor"):
        return [(".grad", value.grad)] if value.is_leaf and value.grad is not None else []
    if isinstance(value, dict):
        items = zip(range(MOST_ITEMS), value.items(), strict=False)
        return [(f"[{key!r}]", it) for _, (key, it) in items if type(key) in PLAIN]
    if isinstance(value, (list, tuple)):
        return [(f"[{index}]", it) for index, it in enumerate(value[:MOST_ITEMS])]
    if isinstance(value, DEFINITIONS) or tensor_of(value):
        return []
    attributes = {key: it for key, it in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    if is_instance(value, "torch.nn", "Module"):
        attributes = {**value._parameters, **value._buffers, **value._modules, **attributes}
    return [(f"[{key}]" if key.isdigit() else f".{key}", it) for key, it in attributes.items()]


def describe(name: str, value: object, is_brief: bool) -> Answer:
    text = text_of(value, is_brief)
    most = BRIEF_CHARACTERS if is_brief else MOST_CHARACTERS
    answer = Answer(name, value, text[:most] + "..." * (len(text) > most))
    if tensor := tensor_of(value):
        answer.tensor = tensor.json()
    return answer


def describe_each(values: "list[tuple[str, object]]") -> list[Answer]:
    answers = []
    for name, it in values:
        try:
            answer = describe(name, it, is_brief=True)
            tensor = tensor_of(it)
            answer.has_members = bool(members_of(it) or tensor and tensor.shape)
        except Exception as error:
            answer = Answer(name, it, f"<{type(it).__qualname__} object: {error}>")
        answers.append(answer)
    return answers


def variables_of(frame: "FrameType") -> "list[tuple[str, object]]":
    variables = [(name, it) for name, it in list(frame.f_locals.items()) if not name.startswith("__")]
    if frame.f_locals is frame.f_globals:
        return [(name, it) for name, it in variables if not isinstance(it, DEFINITIONS)]
    return variables


def value(frame: "FrameType", expression: str) -> list[Answer]:
    with Copies() as copies:
        result = evaluate(frame, expression, copies)
        tensor = tensor_of(result)
        original = tensor and copies.original_of(tensor)
        is_from_copies = bool(copies.made) and not original
        answer = describe(expression, original or result, is_brief=False)
    answer.is_from_copies = is_from_copies
    return [answer]


def condition(frame: "FrameType", expression: str) -> list[Answer]:
    with Copies() as copies:
        result = evaluate(frame, expression, copies, keeps_views=False)
        return [Answer("", True)] if copies.in_numpy(result) else []


def local_values(frame: "FrameType", _: str) -> list[Answer]:
    return describe_each(variables_of(frame))


def member_values(frame: "FrameType", expression: str) -> list[Answer]:
    """Those of a tensor are its first rows."""
    parent = evaluate(frame, expression, Copies())
    members = members_of(parent)
    if (tensor := tensor_of(parent)) and tensor.shape:
        members += [(f"[{row}]", tensor[row]) for row in range(min(tensor.shape[0], MOST_ITEMS))]
    return describe_each(members)


def named_tensors(frame: "FrameType", _: str) -> list[Answer]:
    """The shorter expressions come first."""
    answers = []
    seen: set[int] = set()
    waiting = variables_of(frame)
    for name, it in waiting:
        if id(it) in seen or len(seen) > MOST_SEARCHED:
            continue
        seen.add(id(it))
        try:
            if tensor := tensor_of(it):
                answers.append(Answer(name, it))
                answers[-1].tensor = tensor.json()
            waiting += [(name + suffix, member) for suffix, member in members_of(it)]
        except Exception:
            continue
    return answers


def reply(ask: "Callable[[FrameType, str], list[Answer]]", thread: int, callers: int, text: str) -> bytes:
    """Asks in the frame of `thread` that has so many `callers`."""
    try:
        frames = [sys._current_frames()[thread]]
        while caller := frames[-1].f_back:
            frames.append(caller)
        answers = ask(frames[-1 - callers], text.strip())
        fields = ["", *(field for answer in answers for field in answer.fields())]
    except BaseException as error:
        fields = [f"{type(error).__name__}: {error}"]
    return "\0".join(it.replace("\0", "\\0") for it in fields).encode("utf-8", "backslashreplace")
