"""Parquet rows through `hotpool batch run`, to a Parquet table by a schema: time and memory as they grow."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.lab import Lab

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}, "words": {"type": "string"}}, "required": ["n"]}


def peak_of(pid):
    """In MB, as the kernel has it. It is 0 once the process has ended."""
    return int((Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split() or [0])[0]) / 1024


def measure(lab, count):
    """The engine answers each row with its text. The input has one row group, which is the hardest to stream."""
    draw = random.Random(0)
    texts = [json.dumps({"n": number, "words": draw.randbytes(100).hex()}) for number in range(count)]
    given = pa.table({"code": [f"{number:07}" for number in range(count)], "text": texts})
    pq.write_table(given, lab.folder / "in.parquet", row_group_size=count)
    (lab.folder / "schema.json").write_text(json.dumps(SCHEMA))
    gateway = lab.serve(models={"m": lab.model("--journal", "", replicas={"concurrency": 128})})
    words = "in.parquet", "-m", "m", "--schema", "schema.json", "--keep", "code", "--field", 'script={"echo":true}'
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    started, peak = time.monotonic(), 0
    command = lab.start_hotpool("batch", "run", *words, "-o", "out.parquet", log="run.log", env=env)
    while command.poll() is None:
        peak = max(peak, peak_of(command.pid))
        time.sleep(0.05)
    seconds = time.monotonic() - started
    assert command.returncode == 0, lab.read("run.log")
    made = pq.read_table(lab.folder / "out.parquet", columns=["code", "n"])
    assert (made["code"].equals(given["code"]), made["n"].to_pylist() == list(range(count))) == (True, True)
    print(f"{count:,} rows: {seconds:.0f} s; client {peak:.0f} MB, gateway {peak_of(gateway.process.pid):.0f} MB.")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
            measure(lab, count)
