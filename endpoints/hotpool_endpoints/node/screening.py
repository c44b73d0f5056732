"""Whether a job's GPUs are there, empty and free of uncorrected errors. Only NVIDIA's can be asked, through NVML.

As a program, it screens the node that it runs on, for the job's first one.
"""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import pynvml
from msgspec.structs import replace

from hotpool_core.link.frames import JobStatus
from hotpool_core.tasks import wait_for
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.node.other_hosts import on_host
from hotpool_endpoints.node.process import EngineProcess

_EMPTY = 0.1  # of a GPU's memory. The driver keeps a little, and vLLM takes all but this much
_TIME_TO_EMPTY = 10  # the last job's processes may still be ending
_PATIENCE = 120
_DEVICES, _NVIDIA = Path("/sys/bus/pci/devices"), "0x10de"


class _Faulty(Exception):
    def __init__(self, what: str, *, may_pass: bool = False) -> None:
        super().__init__(what)
        self.may_pass = may_pass


async def screen_job(allocation: Allocation) -> JobStatus:
    """Of its first node that has a fault, or else of this one."""
    status = JobStatus()
    if allocation.gpus_wanted:
        status = await _within_time(asyncio.to_thread(screen, allocation.gpus_wanted, os.environ))
    hosts = allocation.other_hosts if status.gpu_memory else ()
    others = await asyncio.gather(*(_within_time(_screen_on(allocation, host)) for host in hosts))
    found = [replace(each, node=host) for each, host in zip([status, *others], [allocation.host, *hosts], strict=True)]
    return next((each for each in found if each.fault), found[0])


def screen(wanted: int, env: Mapping[str, str]) -> JobStatus:
    given = env.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in given.split(",")] if given else [str(n) for n in range(wanted)]
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        is_nvidias = error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and _has_a_card()
        return (
            JobStatus(fault=f"NVIDIA's driver does not answer ({error})", blames_node=True)
            if is_nvidias
            else JobStatus()
        )
    if len(names) < wanted:
        return JobStatus(
            fault=f"the job was given {len(names)} GPUs, and `gpus` is {wanted}. Check `select` and `directives`"
        )
    deadline = time.monotonic() + _TIME_TO_EMPTY
    while True:
        try:
            return JobStatus(gpu_memory=min(_memory_of(name) for name in names[:wanted]))
        except _Faulty as fault:
            if not fault.may_pass or time.monotonic() >= deadline:
                return JobStatus(fault=str(fault), blames_node=True)
        time.sleep(1)


def _has_a_card() -> bool:
    """Nodes with other makers' GPUs may share a system image that has NVIDIA's library."""
    return any(vendor.read_text().strip() == _NVIDIA for vendor in _DEVICES.glob("*/vendor"))


def _memory_of(name: str) -> int:
    """Of a GPU that is fit for use. 0 if it does not say."""
    try:
        gpu = (
            pynvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdecimal() else pynvml.nvmlDeviceGetHandleByUUID(name)
        )
        kind = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        errors, memory = _ask(pynvml.nvmlDeviceGetTotalEccErrors, gpu, *kind), _ask(pynvml.nvmlDeviceGetMemoryInfo, gpu)
    except pynvml.NVMLError as error:
        raise _Faulty(f"GPU {name} is missing ({error})") from None
    if errors:
        raise _Faulty(f"GPU {name} has uncorrected memory errors: {errors}")
    if memory and memory.used > _EMPTY * memory.total:
        raise _Faulty(f"GPU {name} is not empty: {memory.used / 2**30:.0f} GB are in use", may_pass=True)
    return int(memory.total) if memory else 0


def _ask(question: Any, *args: Any) -> Any:
    """None from a GPU that cannot say, such as a MIG slice or one without ECC."""
    try:
        return question(*args)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
            return None
        raise


async def _within_time(screening: Awaitable[JobStatus]) -> JobStatus:
    with suppress(TimeoutError):
        return await wait_for(screening, _PATIENCE)
    return JobStatus(fault=f"its GPUs gave no answer in {_PATIENCE} s", blames_node=True)


async def _screen_on(allocation: Allocation, host: str) -> JobStatus:
    program = [sys.executable, "-P", "-m", __name__, str(allocation.gpus_wanted)]
    command = on_host(allocation, host, ["env", f"PYTHONPATH={os.pathsep.join(sys.path)}", *program], {})
    async with EngineProcess.start(command, {}, None, sys.stderr.buffer) as process:
        await process.wait()
    for line in reversed(process.tail().splitlines()):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=JobStatus)
    return JobStatus(fault=f"nothing could be started on it: {process.last_line}")


if __name__ == "__main__":
    print(msgspec.json.encode(screen(int(sys.argv[1]), os.environ)).decode())
