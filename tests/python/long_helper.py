LIMIT = 3


def double(value):
    parts = []
    for _ in range(2):  # head
        parts.append(value)  # append
    return sum(parts)
