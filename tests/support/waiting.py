import time


def eventually(condition, timeout=60):
    """The first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {getattr(condition, '__code__', condition)}"
        time.sleep(min(0.02 + waited / 10, max(0.25, waited / 40), 2))  # asking takes the processor too
    return value
