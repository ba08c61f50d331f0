"""Download a model's published weights, and read them."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

#: By the model's size.
DOWNLOAD_SIZES = {"360M": "730 MB", "1.7B": "3.4 GB"}
#: Converted copies go here; the download itself is in the Hugging Face cache.
CONVERTED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "feedback-middleware"


def model_name(size: str) -> str:
    """`size` is that of a SmolLM2 model, or "granite"."""
    if size == "granite":
        return "ibm-granite/granite-3.3-2b-instruct"
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


class Checkpoint:
    def __init__(self, size: str = "360M") -> None:
        self._model = model_name(size)
        self.config = self.read_json("config")
        #: By name: the tensor's entry in the header of its file, and that file's data.
        self._tensors: dict[str, tuple[Any, np.ndarray]] = {}
        shards = {"model.safetensors"}
        if size == "granite":
            shards = set(self.read_json("model.safetensors.index")["weight_map"].values())
        for shard in sorted(shards):
            file = np.memmap(self.download(shard), np.uint8, "r")
            header_end = 8 + int.from_bytes(file[:8].tobytes(), "little")
            header = json.loads(file[8:header_end].tobytes())
            header.pop("__metadata__", None)
            self._tensors |= {name: (entry, file[header_end:]) for name, entry in header.items()}

    def download(self, name: str) -> Path:
        return Path(hf_hub_download(self._model, name))

    def read_json(self, name: str) -> Any:
        return json.loads(self.download(f"{name}.json").read_text("utf-8"))

    @property
    def names(self) -> list[str]:
        return list(self._tensors)

    @property
    def vocabulary(self) -> list[str]:
        added = self.read_json("tokenizer")["added_tokens"]
        ids = self.read_json("vocab") | {token["content"]: token["id"] for token in added}
        return sorted(ids, key=ids.get)

    def tensor(self, name: str) -> np.ndarray:
        entry, data = self._tensors[name]
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}; only BF16 weights can be read.")
        # A bfloat16 is the upper half of a float32, and numpy has no type for it.
        halves = np.asarray(data[slice(*entry["data_offsets"])]).view(np.uint16)
        return (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
