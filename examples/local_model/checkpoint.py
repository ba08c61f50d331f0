"""Download a model's published weights, and read them."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download

#: By the model's size.
DOWNLOAD_SIZES = {"360M": "730 MB", "1.7B": "3.4 GB"}
_FILES = ["*.json", "*.safetensors", "merges.txt"]
#: Converted copies go here; the download itself is in the Hugging Face cache.
CONVERTED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "feedback-middleware"


def model_name(size: str) -> str:
    """`size` is that of a SmolLM2 model, or "granite"."""
    if size == "granite":
        return "ibm-granite/granite-3.3-2b-instruct"
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


class Checkpoint:
    def __init__(self, size: str = "360M") -> None:
        self.folder = Path(snapshot_download(model_name(size), allow_patterns=_FILES))
        self.config = self.read_json("config")
        #: By name: the tensor's entry in the header of its file, and that file's data.
        self._tensors: dict[str, tuple[Any, np.ndarray]] = {}
        for path in sorted(self.folder.glob("model*.safetensors")):
            file = np.memmap(path, np.uint8, "r")
            header_end = 8 + int.from_bytes(file[:8].tobytes(), "little")
            header = json.loads(file[8:header_end].tobytes())
            header.pop("__metadata__", None)
            self._tensors |= {name: (entry, file[header_end:]) for name, entry in header.items()}

    def read_json(self, name: str) -> Any:
        return json.loads((self.folder / f"{name}.json").read_text("utf-8"))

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
