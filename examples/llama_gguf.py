"""Reads GGUF files for llama.py. Q4_0 and Q8_0 weights keep their codes, others become floats."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from llama_checkpoints import ALL, Checkpoint, Config, check_shapes, joined, require
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

import treadle as td

BLOCK = 32  # values, which follow their float16 scale
CODE_BYTES = {Type.Q4_0: 16, Type.Q8_0: 32}

# A file only names the patterns that cut a text into words.
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = {"gpt-2": GPT2, "smollm": GPT2, "llama-bpe": LLAMA3}
ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>")  # which a file need not mark


class Reader(gguf.GGUFReader):
    """The base makes arrays for each item of a list, which for a vocabulary takes seconds."""

    def _get_field_parts(self, start: int, kind: int) -> tuple[Any, ...]:
        if kind != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(start, kind)
        require(self.byte_order == "I", "files of the other byte order")
        data, at = self.data.base, start + 12
        item, count = struct.unpack_from("=IQ", data, start)
        if item == gguf.GGUFValueType.STRING:
            texts, length_at = [], struct.Struct("=Q").unpack_from
            for _ in range(count):
                first = at + 8
                at = first + length_at(data, at)[0]
                texts.append(data[first:at].decode())
            items = np.array(texts, object)
        else:
            items = self._get(at, self.gguf_scalar_to_np[item], count)
            at += items.nbytes
        return at - start, [items], [0], [gguf.GGUFValueType.ARRAY]

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        dtype = np.dtype(dtype).newbyteorder(override_order or self.byte_order)
        return np.frombuffer(self.data.base, dtype, int(count), int(offset))


class GGUF(Checkpoint):
    def __init__(self, path: Path) -> None:
        try:
            reader = Reader(path)
        except (struct.error, OverflowError) as error:
            raise ValueError("the file is cut short") from error
        fields = {name: field.contents() for name, field in reader.fields.items()}
        architecture = fields["general.architecture"]
        require(architecture == "llama", f"the architecture {architecture}")
        require(fields.get("split.count", 1) <= 1, "GGUF files in several parts")
        given, words = within(fields, "llama."), within(fields, "tokenizer.ggml.")
        tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}
        factor = given.get("rope.scaling.factor", given.get("rope.scale_linear", 1))
        is_scaled = factor not in (0, 1) and given.get("rope.scaling.type") != "none"
        require(not is_scaled and "rope_freqs" not in tensors, "rope scaling")
        heads, tokens = given["attention.head_count"], words["tokens"]
        depth = given.get("attention.key_length", given["embedding_length"] // heads)
        require(given.get("rope.dimension_count", depth) == depth, "a partial rope")
        self.start_compiling(tokenizer_of(words))
        stops = [words.get(f"{name}_token_id") for name in ("eos", "eot", "eom")]
        stops += [tokens.index(token) for token in ENDS_OF_TURNS if token in tokens]
        self.config = Config(
            layers=given["block_count"],
            width=given["embedding_length"],
            hidden=given["feed_forward_length"],
            heads=heads,
            kv_heads=given.get("attention.head_count_kv", heads),
            depth=depth,
            vocabulary=len(tokens),
            context=given["context_length"],
            eps=given["attention.layer_norm_rms_epsilon"],
            base=given.get("rope.freq_base", 10000.0),
            interleaved=True,  # converters reorder the rows of q and k for this
            tied="output" not in tensors,
            stops=frozenset(stops),
        )
        check_shapes(self.config, {n: tuple(t.shape.tolist()[::-1]) for n, t in tensors.items()})
        self.template = fields.get("tokenizer.chat_template")
        self.special_tokens = {
            name: tokens[words[f"{name}_id"]]
            for name in ("bos_token", "eos_token")
            if f"{name}_id" in words
        }
        self.path = path
        self.types = {name: tensor.tensor_type for name, tensor in tensors.items()}
        self.places = {n: (t.data.dtype, t.data_offset, t.data.shape) for n, t in tensors.items()}

    def stored(self, name: str, rows: slice) -> np.ndarray:
        """The pages are unmapped when the result is dropped."""
        dtype, offset, shape = self.places[name]
        return np.asarray(np.memmap(self.path, dtype, "r", offset, shape))[rows]

    def read(self, name: str, rows: slice = ALL) -> np.ndarray:
        kind, stored = self.types[name], self.stored(name, rows)
        try:
            return stored if kind == Type.F16 else gguf.dequantize(stored, kind)
        except NotImplementedError:
            raise td.UnsupportedError(f"The gguf package cannot decode {kind.name}.") from None

    def matrix(self, rows: dict[str, slice], as_stored: bool) -> td.Array | td.blas.Quantized:
        kinds = {self.types[name] for name in rows}
        if not as_stored or kinds & {Type.F32, Type.BF16}:
            return super().matrix(rows, as_stored)
        if len(kinds) == 1 and kinds <= CODE_BYTES.keys():
            return quantized(joined([self.stored(*part) for part in rows.items()]), *kinds)
        return td.asarray(joined([self.read(*part) for part in rows.items()]), dtype=np.float16)


def quantized(stored: np.ndarray, kind: Type) -> td.blas.Quantized:
    blocks = stored.view([("scale", np.float16), ("codes", np.void, CODE_BYTES[kind])])
    codes = blocks["codes"]
    codes = signed_pairs(codes.copy()) if kind == Type.Q4_0 else codes[..., None].view(np.int8)
    codes = td.asarray(codes).reshape(len(blocks), -1)
    return td.blas.Quantized(codes, blocks["scale"], group_size=BLOCK, scale_dtype=np.float16)


def signed_pairs(codes: np.ndarray) -> np.ndarray:
    """Q4_0 adds 8, and puts codes j and j + 16 in a byte. Treadle has neighbours there."""
    pairs = codes.view(np.uint16) ^ 0x8888
    swapped = (pairs ^ pairs >> 4) & 0x00F0
    pairs ^= swapped | swapped << 4  # now the low byte has codes 2j and 2j + 1
    halves = [half.astype(np.uint8).view(np.uint64) for half in (pairs, pairs >> 8)]
    return np.stack(halves, axis=-1).view(np.uint8)


def within(fields: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {k.removeprefix(prefix): value for k, value in fields.items() if k.startswith(prefix)}


def tokenizer_of(words: dict[str, Any]) -> Tokenizer:
    tokens, kind, pre = words["tokens"], words["model"], words.get("pre")
    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    if kind == "llama":  # SentencePiece, which merges into the best-scoring piece first
        ranked = sorted(tokens, key=lambda token: -words["scores"][ids[token]])
        cuts = ((token[:at], token[at:]) for token in ranked for at in range(1, len(token)))
        merges = [cut for cut in cuts if cut[0] in ids and cut[1] in ids]
        tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
        steps = [normalizers.Prepend("▁")] if words.get("add_space_prefix", True) else []
        tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps)
    else:
        require(kind == "gpt2" and pre in WORDS, f"the tokenizer {kind} ({pre})")
        merges = [tuple(merge.split(" ")) for merge in words["merges"]]
        model = models.BPE(ids, merges, byte_level=True, ignore_merges=pre == "llama-bpe")
        tokenizer = Tokenizer(model)
        steps = [pre_tokenizers.Digits(individual_digits=True)] if pre == "smollm" else []
        steps.append(pre_tokenizers.Split(Regex(WORDS[pre])))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        tokenizer.decoder = decoders.ByteLevel()
    types = np.array(words["token_type"])
    for added in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED):
        flags = {"special": added == gguf.TokenType.CONTROL, "normalized": False}
        tokenizer.add_tokens([AddedToken(tokens[i], **flags) for i in np.where(types == added)[0]])
    if words.get("add_bos_token", kind == "llama" or pre == "llama-bpe"):
        single = [{"ids": [words["bos_token_id"]]}, {"seq": "A"}]
        tokenizer.post_processor = processors.TemplateProcessing(single)
    return tokenizer
