"""Writes a Llama model's folder as a GGUF file, laid out as llama.cpp's own tools would."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
import numpy as np
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file


def write_gguf(folder: Path, path: Path, kind: str, ends: str = "Q8_0") -> None:
    """`ends` is the type of the embeddings and the output. The tokenizer is of SmolLM's kind."""
    config, words, chat = (
        json.loads((folder / f"{name}.json").read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // heads["attn_q"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    special = {token["content"]: token["id"] for token in words["added_tokens"]}
    ids = words["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = ("CONTROL" if token in special else "NORMAL" for token in tokens)
    writer.add_token_types([gguf.TokenType[name] for name in kinds])
    merges = words["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(folder.glob("model*.safetensors")):
        for key, weight in load_file(file).items():
            name = names.get_name(key, try_suffixes=[".weight", ".bias"])
            if count := heads.get(name.split(".")[-2]):  # the rows that rotate together are joined
                halves = np.arange(len(weight)).reshape(count, 2, -1)
                weight = weight[halves.transpose(0, 2, 1).ravel()]
            stored = Type["F32" if weight.ndim == 1 else kind if name.startswith("blk") else ends]
            data = gguf.quantize(weight.astype(np.float32), stored)
            writer.add_tensor(name, data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
