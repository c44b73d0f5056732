"""What this engine has loaded, and what it can do. vLLM's own routes tell little of that."""

from typing import Any

from .weights import files_of, sampled


def about(app: Any) -> dict[str, Any]:
    model, args = app.state.engine_client.model_config, app.state.args
    files = files_of(model.model, model.revision)
    is_harmony = getattr(model.hf_config, "model_type", "") == "gpt_oss"  # which needs no flags
    sees = getattr(model.hf_config, "vision_config", None) is not None
    return {
        "routes": list(app.openapi()["paths"]),
        "can": {  # null where it is unsure
            "tools": bool(args.enable_auto_tool_choice or is_harmony),
            "reasoning": bool(getattr(args, "reasoning_parser", None) or is_harmony) or None,
            "vision": (sees or None) if model.is_multimodal_model else False,
        },
        "facts": {
            # Hugging Face's cache names a snapshot's folder after its commit.
            "revision": files[0].parent.name if files and files[0].parent.parent.name == "snapshots" else None,
            "fingerprint": sampled(files, b"") if files else None,
            "dtype": str(model.dtype).removeprefix("torch."),
            "quantization": model.quantization or "none",
        },
    }
