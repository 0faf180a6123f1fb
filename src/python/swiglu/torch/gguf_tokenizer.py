"""The tokenizer that a GGUF file describes, which gives the ids that llama.cpp gives."""

from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS

from .gguf_file import GgufFile

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
SPACE = "▁"
WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"

# By tokenizer.ggml.pre: the patterns that cut text in turn, before any merging.
SPLITS = {name: [pattern] for name, pattern in GGUF_PRE_TOKENIZER_SPLITS.items()}
SPLITS |= dict.fromkeys(["gpt-2", "phi-2", "olmo", "granite-docling"], [WORDS])
SPLITS |= dict.fromkeys(["smollm", "starcoder", "refact", "minerva-7b"], [r"\p{N}", WORDS])
SPLITS["default"] = [r"[\p{P}$+<=>^~|]+", WORDS, r"\p{N}+", "[0-9]{3}"]
SPLITS["deepseek-coder"] = [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+", r"\p{N}"]
# These take a whole word that is a token without merging, and start with BOS unless told otherwise.
LIKE_LLAMA_3 = "llama3", "llama-v3", "llama-bpe", "falcon3", "midm-2.0", "tekken", "pixtral"

# llama.cpp stops at these too, as many files name only one of a model's ends.
ENDS = {"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<EOT>"}
ENDS |= {"<|endoftext|>", "<|end_of_text|>", "</s>", "<｜end▁of▁sentence｜>"}
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def key(file: GgufFile, name: str, default: Any = None) -> Any:
    return file.keys.get(f"tokenizer.ggml.{name}", default)


def ends_of_turn(file: GgufFile) -> list[int]:
    named = [key(file, f"{end}_token_id") for end in ("eos", "eot", "eom")]
    spelt = [index for index, token in enumerate(key(file, "tokens", [])) if token in ENDS]
    return list(dict.fromkeys(each for each in named + spelt if each is not None))


def byte_level(file: GgufFile, vocabulary: dict[str, int]) -> Tokenizer:
    if (kind := key(file, "pre", "default")) not in SPLITS:
        raise ValueError(f"{file.path} has tokenizer.ggml.pre = {kind}, which is not supported")
    merges = [tuple(merge.split(" ")) for merge in file.need("tokenizer.ggml.merges")]
    merges = [pair for pair in merges if all(each in vocabulary for each in (*pair, "".join(pair)))]
    tokenizer = Tokenizer(BPE(vocabulary, merges, ignore_merges=kind in LIKE_LLAMA_3))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[kind]]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(file: GgufFile, vocabulary: dict[str, int]) -> Tokenizer:
    """Any two tokens merge if they spell a third, and the best score goes first."""
    scores = file.need("tokenizer.ggml.scores")
    merges = [
        (token[:cut], token[cut:])
        for token in vocabulary
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    # Runs of spaces all have one score. llama.cpp then merges the leftmost, which is the longest.
    merges.sort(key=lambda pair: (-scores[vocabulary["".join(pair)]], -len(pair[0])))
    tokenizer = Tokenizer(BPE(vocabulary, merges, byte_fallback=True))
    encoding = [normalizers.Replace(" ", SPACE)]
    decoding = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if key(file, "add_space_prefix", True):
        encoding.append(normalizers.Prepend(SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer


def add_whole_tokens(file: GgufFile, tokenizer: Tokenizer, tokens: list[str]) -> None:
    """Those that are found in the text as they are spelt."""
    is_phi_3 = "phi3" in file.keys.get("general.name", "").lower().replace("-", "")
    added = []
    for token, kind in zip(tokens, key(file, "token_type", [NORMAL] * len(tokens)), strict=True):
        is_special = kind in (UNKNOWN, CONTROL) or token in ENDS
        if is_special or kind == USER_DEFINED:
            eats_spaces = is_phi_3 and token not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(
                AddedToken(token, special=is_special, rstrip=eats_spaces, normalized=False)
            )
    tokenizer.add_tokens(added)


def read_tokenizer(file: GgufFile) -> Any:
    kinds, kind = {"gpt2": byte_level, "llama": sentence_piece}, key(file, "model")
    if kind not in kinds:
        raise ValueError(f"{file.path} has tokenizer.ggml.model = {kind}, which is not supported")
    tokens = file.need("tokenizer.ggml.tokens")
    tokenizer = kinds[kind](file, {token: index for index, token in enumerate(tokens)})
    add_whole_tokens(file, tokenizer, tokens)

    defaults = {"unk": 0, "bos": 1, "eos": 2} if kind == "llama" else {}
    ids = {role: key(file, f"{name}_token_id", defaults.get(role)) for role, name in ROLES.items()}
    ids = {role: index for role, index in ids.items() if index in range(len(tokens))}
    starts = key(file, "add_bos_token", kind == "llama" or key(file, "pre") in LIKE_LLAMA_3)
    wanted = {"bos": starts, "eos": key(file, "add_eos_token", False)}
    ends = [role for role in wanted if wanted[role] and role in ids]
    tokenizer.post_processor = TemplateProcessing(
        single=[piece for piece in ("bos", "$A", "eos") if piece in ("$A", *ends)],
        special_tokens=[
            {"id": end, "ids": [ids[end]], "tokens": [tokens[ids[end]]]} for end in ends
        ],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        chat_template=file.keys.get("tokenizer.chat_template"),
        **{f"{role}_token": tokens[index] for role, index in ids.items()},
    )
