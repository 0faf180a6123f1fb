"""Fine-tunes LoRA adapters with TRL, while swiglu runs the model's frozen matrices.

The last tenth of the data is held out. The result is an ordinary PEFT adapter.
"""

import argparse
import json
import math
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy
import swiglu.torch
from datasets import Dataset, Features, Json, List, Value
from huggingface_hub import constants
from jinja2 import TemplateError
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

FFN = {"gate_proj", "up_proj", "gate_up_proj", "down_proj"}
ATTENTION = {"q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj"}
FORMS = ["messages"], ["prompt", "completion"], ["text"]  # of a JSON line, as TRL names them
KINDS = "text must be a string, messages a list, and a prompt of the same kind as its completion"
MOST_HELD_OUT = 32


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, help='UTF-8 text, or JSON lines such as {"messages": [...]}')
    add("output", type=Path, help="a new or empty folder for the adapter")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="GGUF file, name or folder")
    add("--type", type=str.lower, help="quantise a Hugging Face model: q8_0, q4_0 or q4_k")
    add("--engine", choices=["fast", "exact", "peft"], default="fast", help="see the README")
    add("--steps", type=int, default=200, help="each takes one batch")
    add("--batch", type=int, default=1, help="sequences in a batch")
    add("--length", type=int, default=256, help="the most tokens in a sequence")
    add("--rank", type=int, default=16, help="of each adapter")
    add("--learning-rate", type=float, default=3e-4, help="AdamW's")
    add("--attention", action="store_true", help="adapt attention too, and not only the FFNs")
    add("--resume", action="store_true", help="go on from the folder's last checkpoint")
    options = parser.parse_args(arguments)
    for name, floor in ("steps", 0), ("batch", 0), ("length", 1), ("rank", 0), ("learning_rate", 0):
        if not floor < getattr(options, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be finite, and more than {floor}")
    names = (each.name.removeprefix("checkpoint-") for each in options.output.glob("checkpoint-*"))
    done = [int(name) for name in names if name.isdecimal()]
    if options.resume and not 0 < max(done, default=0) < options.steps:
        parser.error(f"--resume needs {options.output}'s last checkpoint to be short of --steps")
    if options.output.is_file() or (any(options.output.glob("*")) and not options.resume):
        parser.error(f"{options.output} is not an empty folder: name another, or give --resume")
    return options


def cut_text(text: str, tokenizer: Any, length: int) -> Dataset:
    """The tokenizer gets a few lines at a time, as it takes 150 bytes for each of theirs."""
    pieces = re.findall(r"(?s).{1,50000}(?:\n(?=\S)|\Z)|.{50000}", text) or [""]
    encoded = (tokenizer(each, add_special_tokens=False, verbose=False) for each in pieces)
    ids = numpy.concatenate([numpy.array(each.input_ids, "int32") for each in encoded])
    start = [each for each in tokenizer("a").input_ids[:1] if each == tokenizer.bos_token_id]
    length -= len(start)
    rows = ids[: len(ids) // length * length].reshape(-1, length)
    return Dataset.from_dict({"input_ids": numpy.insert(rows, [0] * len(start), start, axis=1)})


def is_message(turn: Any) -> bool:
    """A template would print content of another kind as Python does."""
    if not (isinstance(turn, dict) and "role" in turn):
        return False
    content = turn.get("content")
    return isinstance(content, str) or (content is None and "tool_calls" in turn)


def read_record(line: str) -> dict[str, Any]:
    record = json.loads(line)
    for form in FORMS:
        if isinstance(record, dict) and all(record.get(key) for key in form):
            kind = {"messages": list, "text": str}.get(form[0], type(record[form[0]]))
            if kind not in (str, list) or not all(isinstance(record[key], kind) for key in form):
                raise ValueError(KINDS)
            if kind is list and not all(is_message(turn) for key in form for turn in record[key]):
                raise ValueError('a message needs a "role", and text as a "content"')
            return {key: record[key] for key in form} | {"tools": json.dumps(record.get("tools"))}
    raise ValueError(f"it needs the keys of one of {FORMS}")


def features_of(record: dict[str, Any]) -> Features:
    """Left to itself, Arrow would give each tool call the arguments of all, as nulls."""
    kinds: dict[type, Any] = {str: Value("string"), list: List(Json())}
    return Features({key: kinds[type(value)] for key, value in record.items()})


def read_data(path: Path, tokenizer: Any, length: int) -> Dataset:
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() not in (".json", ".jsonl") and not re.match(r'[\s[]*{\s*"', text):
        return cut_text(text, tokenizer, length)
    records: list[dict[str, Any]] = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [read_record(line)] if line.strip() else []
            if records and features_of(records[-1]) != features_of(records[0]):
                raise ValueError("its keys differ from the first line's, in name or kind")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}, is no JSON record: {error}") from None
    return Dataset.from_list(records, features_of(records[0]) if records else None)


class Trainer(SFTTrainer):  # type: ignore[misc]
    def compute_loss(self, model: Any, inputs: Any, *_: Any, **options: Any) -> Any:
        """TRL's own decodes the head, and takes over 1 GB for a large vocabulary."""
        count = options.get("num_items_in_batch")
        loss = swiglu.torch.loss(model, num_items_in_batch=count, **inputs)
        if not loss.isfinite():
            raise ValueError(f"the loss is {loss.item()}: lower --learning-rate")
        return loss


class Interruption(TrainerCallback):  # type: ignore[misc]
    """Ctrl-C lets the step end, and leaves a checkpoint. Resuming may change the learning rate."""

    happened = False

    def on_train_begin(self, settings: Any, *_: Any, lr_scheduler: Any, **__: Any) -> None:
        groups = lr_scheduler.optimizer.param_groups  # A checkpoint brings back its own rate.
        lr_scheduler.base_lrs = [settings.learning_rate] * len(groups)
        for group in groups:
            group["lr"] = settings.learning_rate
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "happened", True))

    def on_step_end(self, _: Any, __: Any, control: Any, **___: Any) -> None:
        if self.happened:
            control.should_save = control.should_training_stop = True


def make_trainer(model: Any, tokenizer: Any, data: Dataset, options: argparse.Namespace) -> Any:
    if len(data) < 2:
        raise ValueError(f"{options.data} must give at least 2 sequences, but gives {len(data)}")
    split = data.train_test_split(min(max(len(data) // 10, 1), MOST_HELD_OUT), shuffle=False)
    wanted = FFN | ATTENTION if options.attention else FFN
    names = {".".join(name.split(".")[-2:]) for name, _ in model.named_parameters()}
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules=sorted(each for each in wanted if f"{each}.weight" in names),
        target_parameters=sorted(names & {"experts.gate_up_proj", "experts.down_proj"}) or None,
        r=options.rank,
        lora_alpha=2 * options.rank,
    )
    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL would report each run.
    settings = SFTConfig(
        str(options.output),
        max_steps=options.steps,
        max_length=options.length,
        per_device_train_batch_size=options.batch,
        per_device_eval_batch_size=options.batch,
        learning_rate=options.learning_rate,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=50,
        save_total_limit=2,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        pad_to_multiple_of=None,
    )
    return Trainer(
        model, settings, None, split["train"], split["test"], tokenizer, peft_config=lora
    )


def save(model: Any, options: argparse.Namespace) -> None:
    if Path(options.model).is_file():
        base = options.output.absolute() / "base"  # PEFT and llama.cpp's converter want a folder.
        model.config.save_pretrained(base)
        model.active_peft_config.base_model_name_or_path = str(base)
    model.save_pretrained(options.output, save_embedding_layers=False)
    if Path(options.model).is_file():
        swiglu.torch.save_gguf_adapter(model, options.output / "adapter.gguf")


def finetune(options: argparse.Namespace) -> None:
    tokenizer = swiglu.torch.load_tokenizer(options.model)
    data = read_data(options.data, tokenizer, options.length)
    model = swiglu.torch.load(options.model, options.engine == "fast", options.type)
    if options.engine == "peft":
        swiglu.torch.unswap(model)
    trainer = make_trainer(model, tokenizer, data, options)
    if "input_ids" not in data.column_names:
        kept = [*trainer.train_dataset["input_ids"], *trainer.eval_dataset["input_ids"]]
        whole = sum(len(ids) < options.length for ids in kept)
        print(f"{len(data) - whole} of {len(data)} records reach --length, and are cut there")
    if not (len(trainer.train_dataset) and len(trainer.eval_dataset)):
        raise ValueError("prompts fill every training or held-out sequence: raise --length")
    if not options.resume:
        print(f"held-out loss before: {trainer.evaluate()['eval_loss']:.5f}", flush=True)
    trainer.add_callback(Interruption())
    trainer.train(resume_from_checkpoint=options.resume)
    if trainer.state.global_step < options.steps:
        raise KeyboardInterrupt
    print(f"held-out loss after: {trainer.evaluate()['eval_loss']:.5f}")
    save(trainer.model, options)


def main(arguments: list[str]) -> None:
    options = parse_arguments(arguments)
    warnings.filterwarnings("ignore", "Could not find a config file")  # PEFT's, for a GGUF file
    try:
        finetune(options)
    except KeyboardInterrupt:
        sys.exit(f"finetune.py: stopped. --resume goes on from any checkpoint in {options.output}")
    except UnicodeDecodeError as error:
        sys.exit(f"finetune.py: {options.data} is not UTF-8: {error}")
    except (OSError, ValueError, RuntimeError, TemplateError) as error:
        sys.exit(f"finetune.py: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
