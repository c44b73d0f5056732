import time


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition.__code__}"
        time.sleep(0.02)
    return value
