"""A GGUF file's tokenizer gives llama.cpp's ids, whatever lies beside the file."""

import pytest
import tokenizers
from conftest import LLAMA_CPP
from models import BOS, TEMPLATE, TOKENS, save_gguf, tiny_model
from swiglu.torch import load_tokenizer

# Whether llama.cpp starts a text with BOS.
VOCABULARIES = {"llama-spm": True, "phi-3": True, "llama-bpe": True, "deepseek-coder": True}
VOCABULARIES |= {"qwen2": False, "gpt-2": False, "refact": False}


@pytest.mark.parametrize("name, starts", VOCABULARIES.items())
def test_the_ids_are_those_of_llama_cpps_own_tests(name, starts):
    path = LLAMA_CPP / f"models/ggml-vocab-{name}.gguf"
    texts = (
        path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    )
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    tokenizer = load_tokenizer(path)
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        expected = list(map(int, line.split()))
        assert tokenizer(text).input_ids == [tokenizer.bos_token_id] * starts + expected
        assert tokenizer.decode(expected) == text


def test_only_the_file_counts(tmp_path):
    def change(writer):
        writer.add_chat_template(TEMPLATE), writer.add_add_bos_token(True)

    path = save_gguf(tiny_model("llama"), tmp_path / "model.gguf", change)
    other = tokenizers.ByteLevelBPETokenizer()
    other.train_from_iterator(["the gate"] * 3, show_progress=False)
    other.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("another")
    tokenizer = load_tokenizer(path)
    assert tokenizer("the<|im_end|>").input_ids == [
        BOS,
        *map(TOKENS.index, ["th", "e", "<|im_end|>"]),
    ]
    assert tokenizer.chat_template == TEMPLATE


@pytest.mark.parametrize("key", ["tokenizer.ggml.pre", "tokenizer.ggml.model"])
def test_an_unknown_tokenizer_is_refused(key, tmp_path):
    path = save_gguf(tiny_model("llama"), tmp_path / "m.gguf", lambda w: w.add_string(key, "new"))
    with pytest.raises(ValueError, match=f"{key} = new"):
        load_tokenizer(path)
