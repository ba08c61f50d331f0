"""Chat with the model through CTranslate2, at 8 bits."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from ctranslate2.specs import TransformerDecoderModelSpec, common_spec
from tokenizers import Tokenizer

from examples.local_model.checkpoint import CONVERTED, DOWNLOAD_SIZE, MODEL, Checkpoint

Messages = list[dict[str, str]]
_START, _END = "<|im_start|>", "<|im_end|>"
_DEFAULT_SYSTEM = {"role": "system", "content": "You are a helpful AI assistant."}


class LocalModel:
    def __init__(self, workers: int = 1) -> None:
        """One worker uses every core. Several take a core and a batch each."""
        folder = CONVERTED / "smollm2-360m-ct2"
        if not folder.exists():
            print(f"Downloading {MODEL} ({DOWNLOAD_SIZE}), once.", file=sys.stderr)
            checkpoint = Checkpoint()
            print(f"Converting it to 8 bits in {folder} (370 MB).", file=sys.stderr)
            _convert(checkpoint, folder)
        self._generator = ctranslate2.Generator(
            str(folder), inter_threads=workers, intra_threads=1 if workers > 1 else 0
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # a message cannot end its own turn

    def complete(self, messages: Messages, temperature: float = 0.7, max_tokens: int = 120) -> Any:
        """A response in the shape of OpenAI's Chat Completions."""
        return self.complete_all([messages], temperature, max_tokens)[0]

    def complete_all(self, chats: list[Messages], temperature: float, max_tokens: int) -> list[Any]:
        prompts = [self._prompt(messages) for messages in chats]
        results = self._generator.generate_batch(
            prompts,
            max_length=max_tokens,
            include_prompt_in_result=False,
            sampling_topk=40 if temperature else 1,
            sampling_temperature=temperature or 1,
        )
        return [
            self._response(len(prompt), result.sequences_ids[0], max_tokens)
            for prompt, result in zip(prompts, results, strict=True)
        ]

    def _prompt(self, messages: Messages) -> list[str]:
        def tokens(text: str) -> list[str]:
            return self._tokenizer.encode(text).tokens

        if messages[0]["role"] != "system":
            messages = [_DEFAULT_SYSTEM, *messages]
        prompt = []
        for message in messages:
            prompt += [_START, *tokens(f"{message['role']}\n{message['content']}"), _END]
            prompt += tokens("\n")
        return [*prompt, _START, *tokens("assistant\n")]

    def _response(self, prompt_tokens: int, ids: list[int], max_tokens: int) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._tokenizer.decode(ids)}
        finish_reason = "length" if len(ids) >= max_tokens else "stop"
        return {
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": len(ids)},
        }


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    def weight(name: str) -> np.ndarray:
        return checkpoint.tensor(f"model.{name}.weight")

    config = checkpoint.config
    spec = TransformerDecoderModelSpec.from_config(
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=common_spec.Activation.SWISH,
        ffn_glu=True,
        pre_norm=True,
        rms_norm=True,
        rotary_base=config["rope_theta"],
        rotary_dim=0,
        rotary_interleave=False,
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = weight("embed_tokens")
    decoder.projection.weight = weight("embed_tokens")  # the model ties the two
    decoder.layer_norm.gamma = weight("norm")
    for number, layer in enumerate(decoder.layer):
        attention, mlp, at = layer.self_attention, layer.ffn, f"layers.{number}"
        attention.layer_norm.gamma = weight(f"{at}.input_layernorm")
        attention.linear[0].weight = np.vstack([weight(f"{at}.self_attn.{p}_proj") for p in "qkv"])
        attention.linear[1].weight = weight(f"{at}.self_attn.o_proj")
        mlp.layer_norm.gamma = weight(f"{at}.post_attention_layernorm")
        mlp.linear_0.weight = weight(f"{at}.mlp.gate_proj")
        mlp.linear_0_noact.weight = weight(f"{at}.mlp.up_proj")
        mlp.linear_1.weight = weight(f"{at}.mlp.down_proj")
    spec.register_vocabulary(checkpoint.vocabulary)
    spec.config.bos_token = _START
    spec.config.eos_token = _END
    spec.config.unk_token = "<|endoftext|>"
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization="int8")

    folder.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(tempfile.mkdtemp(dir=folder.parent))  # an interrupted run is never loaded
    spec.save(str(unfinished))
    shutil.copy(checkpoint.folder / "tokenizer.json", unfinished)
    unfinished.rename(folder)
