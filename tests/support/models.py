"""Small real models of other kinds than chat. Run as a program, it downloads them."""

import json
import random
import struct
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from hotpool_endpoints.engines.install import download
from tests.support.programs import missing

WHISPER, CLASSIFIER, RESNET = "openai/whisper-tiny", "cross-encoder/ms-marco-MiniLM-L6-v2", "microsoft/resnet-50"


def require_weights(name):
    """Returns the path of its `config.json`."""
    return try_to_load_from_cache(name, "config.json") or missing(f"{name} is not cached; `make models` downloads it")


def make_adapter(folder, base, seed, rank=4):
    """A LoRA adapter of random weights, in PEFT's layout, for a model of Llama's kind."""
    config = json.loads(Path(require_weights(base)).read_text())
    draw, width, header, data = random.Random(seed), config["hidden_size"], {}, b""
    for layer in range(config["num_hidden_layers"]):
        for matrix, shape in (("A", [rank, width]), ("B", [width, rank])):
            values = struct.pack(f"<{rank * width}f", *(draw.gauss(0, 0.5) for _ in range(rank * width)))
            name = f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{matrix}.weight"
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
            data += values
    folder.mkdir()
    text = json.dumps(header).encode()
    (folder / "adapter_model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    about = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(about))
    return folder


if __name__ == "__main__":
    for model in (WHISPER, CLASSIFIER, RESNET):
        download(model, None, lambda _: None)
