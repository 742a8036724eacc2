"""Has many kinds of control flow. With an argument, it prints the lines that Python's own tracing sees."""

import json
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def squares(count: int) -> Iterator[int]:
    for number in range(count):
        yield number * number


def factorial(number: int) -> int:
    if number < 2:
        return 1
    rest = factorial(number - 1)  # recursion
    return number * rest


def parse(text: str) -> int:
    try:
        value = int(text)
    except ValueError:
        value = -1
    return value


class Counter:
    def __init__(self, name: str) -> None:
        self.name = name
        self.total = 0

    def add(self, amount: int) -> None:
        self.total += amount  # add


def work() -> str:
    counter = Counter("größe")  # first
    for square in squares(3):
        counter.add(square)  # call
    ratio = factorial(3) / 4
    total = parse("7") + parse("x")
    for turn in range(300):  # loop
        total += turn  # hot
    return json.dumps([counter.total, ratio, total])  # last


def trace(frame: FrameType, event: str, _: Any) -> Any:
    if frame.f_code.co_filename != __file__:
        return None
    if event == "line":
        print(frame.f_code.co_name, frame.f_lineno)
    return trace


if sys.argv[1:]:
    sys.settrace(trace)
result = work()  # top
sys.settrace(None)
