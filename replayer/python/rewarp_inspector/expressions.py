"""Evaluates an expression in a frame."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .arrays import NoView, tensor_of
    from .copies import Copies


class Index:
    def __getitem__(self, index: "Any") -> "Any":
        return index


def item_of(base: "Any", index: "Any") -> "Any":
    """An element of a tensor stays where it is, so that its writes can be found."""
    return (tensor_of(base) or base)[index]


def outside_brackets(expression: str) -> str:
    depth = 0
    outside = ""
    for character in expression:
        depth += (character in "([{") - (character in ")]}")
        outside += character if depth == 0 else ""
    return outside


def names_in(code: "CodeType") -> set[str]:
    inner = [names_in(it) for it in code.co_consts if isinstance(it, type(code))]
    return set(code.co_names).union(*inner)


def only_names_something(expression: str) -> bool:
    """Whether it is a chain of members and of literal items. A transpose is computed."""
    words = outside_brackets(expression).replace("]", "").split(".")
    is_chain = all(word.isidentifier() and word != "T" for word in words)
    indices = [it.partition("]")[0] for it in expression.split("[")[1:]]
    is_literal = all(it[:1] in "'\"" or not any(map(str.isalpha, it.replace("None", ""))) for it in indices)
    return is_chain and is_literal


def namespace(frame: "FrameType", expression: str, copies: "Copies") -> "dict[str, Any]":
    """A comprehension sees only globals, so the frame's variables become those."""
    names = {**frame.f_globals, **frame.f_locals, "__index": Index()}
    code = compile(expression, "<debugger>", "eval")
    if not only_names_something(expression):
        copies.substitute(names, names_in(code))
    return names


def evaluate(expression: str, names: "dict[str, Any]") -> "Any":
    for at in reversed([at for at, it in enumerate(expression) if it == "["]):
        try:
            compile(expression[:at], "<debugger>", "eval")
            # Only a name, or a chain of members, items and calls, binds as tightly as an index.
            compile(f"{expression[:at]}.member = 0", "<debugger>", "exec")
            compile(f"__index{expression[at:]} = 0", "<debugger>", "exec")
        except SyntaxError:
            continue
        if expression.endswith("]") and "," not in outside_brackets(expression):
            index = eval(f"__index{expression[at:]}", names)
            try:
                return item_of(evaluate(expression[:at], names), index)
            except NoView:
                pass
        break
    return eval(expression, names)
