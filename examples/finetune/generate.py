"""Answers a prompt with transformers' generate(), while swiglu multiplies the matrices."""

import argparse
import sys

from loading import add_model_options, load_model, load_tokenizer
from peft import PeftModel
from transformers import TextStreamer


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompt", help="a message, or text to continue if the model has no chat")
    parser.add_argument("--adapter", help="a PEFT adapter's folder, such as finetune.py's")
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    add_model_options(parser)
    options = parser.parse_args()
    if options.tokens < 1 or not options.prompt:
        parser.error("the prompt must not be empty, and --tokens must be at least 1")
    try:
        model, tokenizer = load_model(options), load_tokenizer(options.model)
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
    main()
