"""Convert a model to 8 bits for CTranslate2, once."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from ctranslate2.specs import TransformerDecoderModelSpec, common_spec
from tokenizers import Tokenizer

from examples.local_model.checkpoint import CONVERTED, DOWNLOAD_SIZES, Checkpoint, model_name
from examples.local_model.smoothing import Weights, smooth

START, END = "<|im_start|>", "<|im_end|>"
_SAMPLE_CHAT = (
    f"{START}system\nYou are a helpful AI assistant.{END}\n"
    f"{START}user\nName three rivers of Europe, and give their lengths as JSON.{END}\n"
    f'{START}assistant\nHere they are, in km:\n{{"Volga": 3531, "Danube": 2850, "Rhine": 1233}}'
    f"{END}\n"
)


def converted_folder(size: str) -> Path:
    folder = CONVERTED / f"smollm2-{size.lower()}-ct2"
    if folder.exists():
        return folder
    print(f"Downloading {model_name(size)} ({DOWNLOAD_SIZES[size]}), once.", file=sys.stderr)
    checkpoint = Checkpoint(size)
    print(f"Converting it to 8 bits in {folder}, at half that size.", file=sys.stderr)
    tokenizer_file = checkpoint.download("tokenizer.json")
    weights = _weights(checkpoint)
    if size == "1.7B":
        sample = Tokenizer.from_file(str(tokenizer_file)).encode(_SAMPLE_CHAT).ids
        smooth(weights, checkpoint.config, sample)

    folder.parent.mkdir(parents=True, exist_ok=True)
    unfinished = Path(tempfile.mkdtemp(dir=folder.parent))  # an interrupted run is never loaded
    _spec(checkpoint, weights).save(str(unfinished))
    shutil.copy(tokenizer_file, unfinished)
    unfinished.rename(folder)
    return folder


def _weights(checkpoint: Checkpoint) -> Weights:
    weights = {
        name.removeprefix("model.").removesuffix(".weight"): checkpoint.tensor(name)
        for name in checkpoint.names
    }
    return weights | {"lm_head": weights["embed_tokens"].copy()}  # the models tie the two


def _spec(checkpoint: Checkpoint, weights: Weights) -> TransformerDecoderModelSpec:
    config, take = checkpoint.config, weights.pop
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
    decoder.embeddings.weight = take("embed_tokens")
    decoder.projection.weight = take("lm_head")
    decoder.layer_norm.gamma = take("norm")
    for number, layer in enumerate(decoder.layer):
        attention, mlp, at = layer.self_attention, layer.ffn, f"layers.{number}"
        attention.layer_norm.gamma = take(f"{at}.input_layernorm")
        attention.linear[0].weight = np.vstack([take(f"{at}.self_attn.{p}_proj") for p in "qkv"])
        attention.linear[1].weight = take(f"{at}.self_attn.o_proj")
        mlp.layer_norm.gamma = take(f"{at}.post_attention_layernorm")
        mlp.linear_0.weight = take(f"{at}.mlp.gate_proj")
        mlp.linear_0_noact.weight = take(f"{at}.mlp.up_proj")
        mlp.linear_1.weight = take(f"{at}.mlp.down_proj")
    spec.register_vocabulary(checkpoint.vocabulary)
    spec.config.bos_token = START
    spec.config.eos_token = END
    spec.config.unk_token = "<|endoftext|>"
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization="int8")
    return spec
