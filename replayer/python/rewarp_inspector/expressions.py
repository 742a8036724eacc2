"""Evaluates the user's Python expression with the variables of one frame of the recorded program."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from .arrays import NoView, tensor_of
    from .copies import Copies

# `ast.PyCF_ONLY_AST`. That module may not be loaded, so its classes are known by name.
ONLY_TREE = 0x400
LITERALS = ("Constant", "UnaryOp", "Slice", "Tuple")


def kind(node: object) -> str:
    return type(node).__name__


def is_literal(node: "Any") -> bool:
    if kind(node) == "Tuple":
        return all(map(is_literal, node.elts))
    return kind(node) in LITERALS


def only_names_something(node: "Any") -> bool:
    """Whether it is a chain of members and of literal items. A transpose is computed."""
    if kind(node) == "Attribute":
        return node.attr != "T" and only_names_something(node.value)
    if kind(node) == "Subscript":
        return is_literal(node.slice) and only_names_something(node.value)
    return kind(node) == "Name"


def names_in(code: "CodeType") -> set[str]:
    inner = [names_in(it) for it in code.co_consts if isinstance(it, type(code))]
    return set(code.co_names).union(*inner)


def evaluate(frame: "FrameType", expression: str, copies: "Copies", keeps_views: bool = True) -> "Any":
    """With `keeps_views`, an element of a tensor stays where it is, so that its writes can be found."""
    tree: Any = compile(expression, "<debugger>", "eval", ONLY_TREE)
    # A comprehension sees only globals, so the frame's variables become those.
    names = {**frame.f_globals, **frame.f_locals}

    def code_of(node: "Any") -> "CodeType":
        return compile(type(tree)(body=node), "<debugger>", "eval")

    def view_of(node: "Any") -> "Any":
        if kind(node) != "Subscript":
            return eval(code_of(node), names)
        base = view_of(node.value)
        return (tensor_of(base) or base)[eval(code_of(node.slice), names)]

    if not keeps_views or not only_names_something(tree.body):
        copies.substitute(names, names_in(code_of(tree.body)))
    try:
        return view_of(tree.body) if keeps_views else eval(code_of(tree.body), names)
    except NoView:
        return eval(code_of(tree.body), names)
