"""examples/finetune, against a plain loop in PyTorch."""

import json
import random
import re
import runpy
import signal
import sys

import finetune
import generate
import gguf
import peft
import pytest
import torch
from comparing import F32, error, logit_error, peak_growth_mb
from conftest import LLAMA_CPP
from models import BOS, END_OF_TURN, TEMPLATE, TOKENS, save_folder, save_gguf, tiny_model
from swiglu.torch import load_tokenizer
from torch.optim.optimizer import register_optimizer_step_post_hook

TEXT = "Then the thin thread, at last,\nwent through the eye. " * 2
FLAGS = ["--length", "40", "--rank", "4", "--learning-rate", "0.003", "--engine", "exact"]
CHATS = [
    [{"role": "user", "content": f'When is "{town}"?'}, {"role": "assistant", "content": "Noon.\n"}]
    for town in ["Zürich", "a\u2028b", "{{ 1 }}", "Nîmes"]
]
LINES = [json.dumps({"messages": chat}, ensure_ascii=False) for chat in CHATS]
PAIR = json.dumps({"prompt": CHATS[0][:1], "completion": CHATS[0][1:]})


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    def change(writer):
        writer.add_chat_template(TEMPLATE), writer.add_add_bos_token(True)

    return save_gguf(tiny_model("llama"), tmp_path_factory.mktemp("chat") / "model.gguf", change)


@pytest.fixture
def train(tmp_path, chat_model):
    def run(contents, *flags, name="data.txt", output="adapter", model=chat_model):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        arguments = [tmp_path / name, tmp_path / output, "--model", model, "--steps", 1]
        finetune.main(list(map(str, [*arguments, *FLAGS, *flags])))
        return tmp_path / output

    yield run
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def seen(monkeypatch):
    """The sequences that the loss was given, without their padding."""
    sequences, loss = set(), finetune.swiglu.torch.loss

    def spy(model, **inputs):
        sequences.update(tuple(row[row != -100].tolist()) for row in inputs["labels"])
        return loss(model, **inputs)

    monkeypatch.setattr(finetune.swiglu.torch, "loss", spy)
    return sequences


@pytest.mark.parametrize(
    "family, save, flags, targets",
    [
        ("qwen2", save_gguf, ["--attention"], "q_proj k_proj v_proj o_proj gate_proj up_proj"),
        ("phi3", save_folder, ["--engine", "peft"], "gate_up_proj"),
        ("granitemoe", save_gguf, [], "experts.gate_up_proj"),
    ],
)
def test_training_and_generating_are_pytorchs(
    family, save, flags, targets, train, tmp_path, capsys
):
    tokenizer = load_tokenizer(save_folder(tiny_model(family), tmp_path / "original"))
    path = save(tiny_model(family), tmp_path / "model")
    adapter = train(TEXT, "--steps", 4, *flags, model=path)
    printed = re.findall(r"held-out loss \w+: (\S+)", capsys.readouterr().out)

    training, held_out = torch.tensor(tokenizer(TEXT).input_ids[:80]).view(2, 1, 40)
    kind = "target_parameters" if "experts" in targets else "target_modules"
    settings = {"target_modules": []} | {kind: [*targets.split(), "down_proj"]}
    base = tiny_model(family)
    torch.manual_seed(42)
    reference = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=8, **settings))
    optimiser = torch.optim.AdamW(reference.parameters(), lr=0.003, weight_decay=0)
    losses = [reference(held_out, labels=held_out).loss.item()]
    for _ in range(4):
        optimiser.zero_grad(), reference(training, labels=training).loss.backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1), optimiser.step()
    losses.append(reference(held_out, labels=held_out).loss.item())
    assert list(map(float, printed)) == pytest.approx(losses, rel=F32)

    # Adam divides a gradient by its own size, which magnifies the errors of those near zero.
    trained = peft.PeftModel.from_pretrained(tiny_model(family), adapter)
    assert logit_error(trained, reference) < 10 * F32 < logit_error(trained, tiny_model(family))

    generate.main(
        ["the", f"--model={path}", f"--adapter={adapter}", "--engine=exact", "--tokens=9"]
    )
    prompt = tokenizer("the", return_tensors="pt")
    expected = trained.generate(**prompt, max_new_tokens=9, do_sample=False)[0, 2:]
    assert capsys.readouterr().out == tokenizer.decode(expected, skip_special_tokens=True) + "\n"


def test_a_files_adapter_loads_by_itself_and_converts(train, tmp_path, monkeypatch):
    base = tiny_model("llama", rope_parameters={"rope_theta": 500})
    path = save_gguf(base, tmp_path / "model.gguf")
    adapter = train(TEXT, "--steps", 2, "--attention", model=path)
    alone = peft.AutoPeftModelForCausalLM.from_pretrained(adapter, gguf_file=str(path))
    assert logit_error(alone.float(), peft.PeftModel.from_pretrained(base, adapter)) < F32

    arguments = [adapter, "--base", adapter / "base", "--outfile", tmp_path / "theirs.gguf"]
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments), "--outtype", "f32"])
    runpy.run_path(LLAMA_CPP / "convert_lora_to_gguf.py", run_name="__main__")
    ours, theirs = (
        {each.name: torch.tensor(each.data) for each in gguf.GGUFReader(file).tensors}
        for file in (adapter / "adapter.gguf", tmp_path / "theirs.gguf")
    )
    assert ours.keys() == theirs.keys() and len(ours) == 2 * 7 * 2
    assert all(error(ours[key], theirs[key] * (2 if "_b" in key else 1)) == 0 for key in ours)


def as_windows_saves(text):
    return b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()


@pytest.mark.parametrize("name", ["chats.JSONL", "chats.txt"])
def test_chats_go_through_the_template(name, train, seen, chat_model, capsys):
    contents = as_windows_saves("\n" + "\n \n".join(LINES) + "\n\n")
    train(contents, "--length", 99, "--batch", 3, name=name)
    texts = ["".join(f"{m['role']}: {m['content']}<|im_end|>" for m in chat) for chat in CHATS]
    assert sorted(map(load_tokenizer(chat_model).decode, seen)) == sorted(texts)
    assert all(sequence.count(END_OF_TURN) == 2 for sequence in seen)
    assert "0 of 4 records" in capsys.readouterr().out


def test_records_that_are_cut_are_counted(train, capsys):
    train("\n".join(json.dumps({"text": "a" * count}) for count in (5, 50, 6, 60)))
    assert "2 of 4 records" in capsys.readouterr().out


def test_every_sequence_of_a_text_starts_with_bos(train, seen, chat_model):
    train(as_windows_saves(TEXT))
    ids = load_tokenizer(chat_model)(TEXT, add_special_tokens=False).input_ids
    assert seen == {(BOS, *ids[:39]), (BOS, *ids[39:78])}


def test_a_large_text_takes_little_memory_and_gives_the_same_ids():
    tokenizer, results = load_tokenizer(LLAMA_CPP / "models/ggml-vocab-gpt-2.gguf"), []
    words = re.findall(r"\w+", TEXT)
    random.seed(0)
    text = "".join(" ".join(random.choices(words, k=12)) + ".\n" for _ in range(34_000))  # 2 MB
    assert peak_growth_mb(lambda: results.append(finetune.cut_text(text, tokenizer, 256))) < 50
    ids = sum(results[0][:100]["input_ids"], [])
    assert ids == tokenizer(text[:130_000]).input_ids[: len(ids)]


@pytest.mark.parametrize(
    "contents, cause",
    [
        (TEXT.encode("utf-16"), "data.txt is not UTF-8"),
        ("", "at least 2 sequences, but gives 0"),
        (LINES[0] + "\n\n" + LINES[1][:-1], "data.txt, line 3"),
        (LINES[0] + '\n{"text": "a"}', "line 2.*keys differ"),
        ('{"question": "a"}', "line 1.*messages"),
        ('{"messages": "a"}', "line 1.*a list"),
        (json.dumps({"prompt": "a", "completion": CHATS[0]}), "line 1.*a list"),
        ('{"prompt": "a", "completion": "b"}\n' + PAIR, "line 2.*differ"),
        ('{"messages": [{"role": "user", "content": 4}]}', 'line 1.*a "content"'),
        ('{"messages": [{"role": "user", "content": [{"text": "a"}]}]}', 'line 1.*a "content"'),
        (f"[{', '.join(LINES)}]", "line 1, is no JSON record"),
        (f"{json.dumps({'prompt': TEXT, 'completion': 'a'})}\n" * 2, "raise --length"),
        ('{"messages": [{"role": "user", "text": "a"}]}', 'line 1.*a "content"'),
    ],
)
def test_bad_data_is_named(contents, cause, train):
    with pytest.raises(SystemExit, match=cause):
        train(contents)


def test_a_diverging_run_saves_no_adapter(train, tmp_path):
    with pytest.raises(SystemExit, match="lower --learning-rate"):
        train(TEXT, "--steps", 3, "--learning-rate", 1e30)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_ctrl_c_leaves_a_checkpoint_that_resumes_to_the_same_adapter(train, tmp_path, capsys):
    steps = []

    def press(*_):
        steps.append(1)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(press):
        with pytest.raises(SystemExit, match="--resume"):
            train(TEXT * 3, "--steps", 4)
        assert (tmp_path / "adapter/checkpoint-2/adapter_model.safetensors").exists()
        with pytest.raises(SystemExit):
            train(TEXT * 3, "--steps", 4)
        assert "not an empty folder" in capsys.readouterr().err
        resumed = train(TEXT * 3, "--steps", 4, "--resume")
        with pytest.raises(SystemExit):
            train(TEXT * 3, "--steps", 4, "--resume")
        assert "short of --steps" in capsys.readouterr().err
    assert len(steps) == 4
    whole, name = train(TEXT * 3, "--steps", 4, output="whole"), "adapter_model.safetensors"
    assert (resumed / name).read_bytes() == (whole / name).read_bytes()


def test_generation_stops_at_an_end_of_turn_that_is_not_the_files_eos(tmp_path, capsys):
    model = tiny_model("qwen2")
    prompt = torch.tensor([[TOKENS.index("a")]])
    first, second, third, _ = model.generate(prompt, max_new_tokens=4, do_sample=False)[
        0, 1:
    ].tolist()
    assert len({first, second, third}) == 3
    model.lm_head.weight[[third, END_OF_TURN]] = model.lm_head.weight[[END_OF_TURN, third]]
    path = save_gguf(model, tmp_path / "model.gguf")
    generate.main(["a", f"--model={path}", "--engine=exact", "--tokens=9"])
    assert capsys.readouterr().out == load_tokenizer(path).decode([first, second]) + "\n"


def test_tool_calls_keep_their_own_arguments(train, seen, tmp_path):
    template = "{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}"
    template += "{{ call.function.arguments|tojson }}{% endfor %}{% endfor %}"
    path = save_gguf(tiny_model("llama"), tmp_path / "m", lambda w: w.add_chat_template(template))
    arguments = [{"a": 1}, {"b": "4", "a": 2.5}, {"c": ["é/"]}]
    calls = [[{"function": {"name": "f", "arguments": each}}] for each in arguments]
    records = [{"messages": [{"role": "assistant", "tool_calls": each}]} for each in calls]
    train("\n".join(map(json.dumps, records)), "--steps", 2, model=path)
    texts = sorted(map(load_tokenizer(path).decode, seen))
    assert texts == [json.dumps(each, ensure_ascii=False) for each in arguments]


def test_resuming_takes_a_new_learning_rate_and_passes_over_a_copy(train):
    adapter, rates = train(TEXT), []
    (adapter / "checkpoint-1 copy").mkdir()
    with register_optimizer_step_post_hook(lambda o, *_: rates.append(o.param_groups[0]["lr"])):
        train(TEXT, "--steps", 3, "--resume", "--learning-rate", 1e-5)
    assert rates == [1e-5, 1e-5]
