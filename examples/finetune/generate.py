"""Answers a prompt with transformers' generate(), while swiglu multiplies the matrices."""

import argparse
import sys

import swiglu.torch
from peft import PeftModel
from transformers import TextStreamer


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("prompt", help="a message, or text to continue if the model has no chat")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="GGUF file, name or folder")
    add("--type", type=str.lower, help="quantise a Hugging Face model: q8_0, q4_0 or q4_k")
    add("--engine", choices=["fast", "exact", "peft"], default="fast", help="see the README")
    add("--adapter", help="a PEFT adapter's folder, such as finetune.py's")
    add("--tokens", type=int, default=128, help="the most to generate")
    options = parser.parse_args(arguments)
    if options.tokens < 1 or not options.prompt:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    try:
        tokenizer = swiglu.torch.load_tokenizer(options.model)
        model = swiglu.torch.load(options.model, options.engine == "fast", options.type)
        if options.engine == "peft":
            swiglu.torch.unswap(model)
        if options.adapter:
            model = PeftModel.from_pretrained(model, options.adapter, torch_device="cpu")
    except (OSError, ValueError, RuntimeError) as error:  # The last is another model's adapter.
        sys.exit(f"generate.py: {error}")

    if tokenizer.chat_template:
        chat = [{"role": "user", "content": options.prompt}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    else:
        ids = tokenizer(options.prompt, return_tensors="pt")
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    model.generate(**ids, max_new_tokens=options.tokens, do_sample=False, streamer=streamer)


if __name__ == "__main__":
    main(sys.argv[1:])
