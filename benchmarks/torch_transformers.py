"""The baseline of benchmarks/transformer_features.py: the transformers package on one thread."""

import functools
import time
from typing import Any

import torch
import transformers
from PIL import Image


@functools.lru_cache(maxsize=1)
def loaded(name: str) -> tuple[Any, Any]:
    """The model with PyTorch's fused attention, and its tokenizer or image processor."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"attn_implementation": "sdpa", "use_kernels": False}  # Or it would download code.
    model = transformers.AutoModel.from_pretrained(name, **options).eval()
    kinds = {"vit": "ViTImageProcessorPil", "dinov2": "BitImageProcessorPil"}
    reader = getattr(transformers, kinds.get(model.config.model_type, "AutoTokenizer"))
    return model, reader.from_pretrained(name)


@torch.inference_mode()
def cpu_seconds(name: str, rows: list[str], max_tokens: int | None, batch: int) -> float:
    """For one of the rows, which are texts if there is a `max_tokens`, and otherwise paths."""
    torch.set_num_threads(1)
    model, reader = loaded(name)

    def extract(some: list[str]) -> torch.Tensor:
        if not max_tokens:
            pixels = reader([*map(Image.open, some)], return_tensors="pt").pixel_values
            return model(pixels).last_hidden_state[:, 0]
        x = reader(some, padding=True, truncation=True, max_length=max_tokens, return_tensors="pt")
        states = model(x.input_ids, attention_mask=x.attention_mask).last_hidden_state
        return (states * x.attention_mask[..., None]).sum(dim=1)

    extract(rows[:1])
    began = time.process_time()
    for start in range(0, len(rows), batch):
        extract(rows[start : start + batch])
    return (time.process_time() - began) / len(rows)
