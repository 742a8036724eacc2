import time

import long_helper


def main():
    total = 0
    for step in range(400):
        total += long_helper.double(step)  # call
        time.sleep(0.002)
    return total


print(main())
