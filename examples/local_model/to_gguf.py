"""Convert a model to a GGUF file for llama-server, once: SmolLM2 at 8 bits, or Granite at 4."""

from pathlib import Path

import gguf
import numpy as np

from examples.local_model.checkpoint import CONVERTED, Checkpoint


def gguf_file(size: str = "360M") -> Path:
    name = "granite-3.3-2b-q4" if size == "granite" else f"smollm2-{size.lower()}-q8"
    path = CONVERTED / f"{name}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        checkpoint, unfinished = Checkpoint(size), path.with_suffix(".part")
        writer = gguf.GGUFWriter(unfinished, checkpoint.config["model_type"])
        for add in (_add_shape, _add_tokenizer, _add_weights):
            add(writer, checkpoint)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        unfinished.rename(path)
    return path


def _add_shape(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    settings = {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
        "bos_token_id": writer.add_bos_token_id,
        "eos_token_id": writer.add_eos_token_id,
    }
    if _is_granite(checkpoint):
        settings |= {
            "attention_multiplier": writer.add_attention_scale,
            "embedding_multiplier": writer.add_embedding_scale,
            "residual_multiplier": writer.add_residual_scale,
            "logits_scaling": writer.add_logit_scale,
        }
    for name, add in settings.items():
        add(checkpoint.config[name])
    writer.add_rope_dimension_count(_head_size(checkpoint))


def _add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    tokenizer, vocabulary = checkpoint.read_json("tokenizer"), checkpoint.vocabulary
    types = [gguf.TokenType.NORMAL] * len(vocabulary)
    for token in tokenizer["added_tokens"]:
        types[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("refact" if _is_granite(checkpoint) else "smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types(types)
    writer.add_token_merges(checkpoint.download("merges.txt").read_text("utf-8").splitlines()[1:])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.read_json("tokenizer_config")["chat_template"])


def _add_weights(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, checkpoint.config["num_hidden_layers"])
    kinds = gguf.GGMLQuantizationType
    for name in checkpoint.names:
        tensor, target = checkpoint.tensor(name), names.get_name(name, (".weight",))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head; the checkpoint pairs its two halves.
            rows = np.arange(len(tensor)).reshape(-1, 2, _head_size(checkpoint) // 2)
            tensor = tensor[rows.transpose(0, 2, 1).ravel()]
        if tensor.ndim == 1:
            writer.add_tensor(target, tensor)
        else:
            kind = kinds.Q4_0 if _is_granite(checkpoint) and "embed" not in name else kinds.Q8_0
            writer.add_tensor(target, gguf.quantize(tensor, kind), raw_dtype=kind)


def _is_granite(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint.config["model_type"] == "granite")


def _head_size(checkpoint: Checkpoint) -> int:
    return checkpoint.config["hidden_size"] // checkpoint.config["num_attention_heads"]


if __name__ == "__main__":
    print(gguf_file())
