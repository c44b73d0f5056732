import time


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {condition.__code__}"
        time.sleep(min(0.02 + waited / 10, 0.25))  # or asking would take the processor from what is awaited
    return value
