"""Whether vLLM will find room for a model on its GPUs. An estimate, from its weights' size and its `config.json`."""

import math
import re
from collections.abc import Mapping
from typing import Any

from hotpool_core.errors import HotpoolError
from hotpool_core.replicas import Assignment
from hotpool_core.settings import JobOptions
from hotpool_endpoints.engines.engine import flag
from hotpool_endpoints.engines.vllm import USABLE
from hotpool_scheduler.launchers.weights import Weights

_GB = 1 << 30
_WORKING_MEMORY = 1.5 * _GB  # of each GPU, for activations and CUDA graphs
_COUNTS = (1, 2, 4, 8, 16, 32, 64)
# In GB, of the types that come in one size.
_BY_TYPE = {"a40": 45, "l40s": 45, "l40": 45, "l4": 22, "a30": 24, "t4": 15, "h100": 80, "h200": 140, "b200": 179}
_UNFORESEEABLE = ("-q", "--quantization", "--cpu-offload-gb", "-dp", "--data-parallel-size", "--config")


def memory_of(gpu_type: str | None) -> int:
    """0 if its name does not tell."""
    name = (gpu_type or "").lower()
    sizes = [*map(int, re.findall(r"(\d+)gb?$", name)), *(_BY_TYPE.get(word, 0) for word in re.split(r"[_.-]", name))]
    return next(filter(None, sizes), 0) * _GB


def judge(assignment: Assignment, job: JobOptions, weights: Weights, gpu_memory: int) -> str:
    """Raises `HotpoolError` if it does not fit."""
    args, config = assignment.args, weights.config
    if any(flag(args, name) is not None for name in _UNFORESEEABLE):
        return "not worked out, since its `args` change what it takes"
    config = config | text if isinstance(text := config.get("text_config"), dict) else config
    in_full = flag(args, "--dtype") in ("float32", "float")
    stored_in_full = "float32" in (config.get("dtype"), config.get("torch_dtype"))
    size = weights.size * (1 + in_full) / (1 + stored_in_full)
    length = _length(flag(args, "--max-model-len"), _count(config, "max_position_embeddings"))
    each_value = 1 if (flag(args, "--kv-cache-dtype") or "").startswith("fp8") else 4 if in_full else 2
    cache = _cached_values(config, length) * each_value
    share = flag(args, "--gpu-memory-utilization") or ""
    usable = gpu_memory * (float(share) if re.fullmatch(r"0?\.\d+|1", share) else USABLE)

    def room(gpus: float) -> float:
        return gpus * usable - math.ceil(gpus) * _WORKING_MEMORY

    gpus, heads = job.nodes * job.gpus, _count(config, "num_attention_heads")
    needs = f"its weights take {size / _GB:.3g} GB" + (
        f", and one request of {length:,} tokens {cache / _GB:.3g} GB" if cache else ""
    )
    has = f"on {gpus:g} GPU{'s' * (gpus > 1)} of {gpu_memory / _GB:.0f} GB it has {max(0, room(gpus)) / _GB:.3g} GB"
    if size + cache > room(gpus):
        enough = next((count for count in _COUNTS if count > gpus and size + cache <= room(count)), None)
        ways = [f"give it {enough} GPUs"] if enough else ["use a smaller model"]
        ways += ["lower `--max-model-len`"] if size < room(gpus) else []
        raise HotpoolError(f"it does not fit: {needs}; {has}. To fit, {' or '.join(ways)}.")
    if assignment.gpus > 1 and heads % assignment.gpus and flag(args, "-tp", "--tensor-parallel-size") is None:
        raise HotpoolError(f"its {heads} attention heads cannot be divided among {assignment.gpus} GPUs.")
    return f"it fits: {needs}; {has}"


def _length(given: str | None, longest: int) -> int:
    """With `auto`, vLLM shortens it to what fits."""
    if given is None:
        return longest
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM]?)", given)
    return int(float(found[1]) * {"": 1, "k": 1e3, "K": 2**10, "m": 1e6, "M": 2**20}[found[2]]) if found else 0


def _cached_values(config: Mapping[str, Any], length: int) -> int:
    heads = _count(config, "num_attention_heads") or 1
    head_size = _count(config, "head_dim") or _count(config, "hidden_size") // heads
    each_token = 2 * (_count(config, "num_key_value_heads") or heads) * head_size
    if latent := _count(config, "kv_lora_rank"):
        each_token = latent + _count(config, "qk_rope_head_dim")
    window = min(length, _count(config, "sliding_window") or _count(config, "attention_chunk_size") or length)
    if isinstance(layers := config.get("layer_types"), list):
        tokens = {
            "attention": length,
            "full_attention": length,
            "sliding_attention": window,
            "chunked_attention": window,
        }
        return each_token * sum(tokens.get(str(layer), 0) for layer in layers)
    tokens_each = length if config.get("use_sliding_window") is False else window
    return each_token * tokens_each * _count(config, "num_hidden_layers")


def _count(config: Mapping[str, Any], key: str) -> int:
    return value if isinstance(value := config.get(key), int) and 0 < value < 2**40 else 0
