"""One process prefills a prompt, and another decodes from its KV cache.

Each layer leaves as soon as it has been computed, straight into the decoder's memory. At the end
the decoder checks its tokens against an ordinary run. Needs torch and transformers.
"""

import argparse
import json
import multiprocessing
import sys
from dataclasses import astuple
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import moonwire


def load(name: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


class SendingCache(DynamicCache):  # type: ignore[misc]
    """Starts writing a layer's keys and values to the decoder when the model hands them over."""

    def __init__(self, decoder: moonwire.Peer, destinations: list[list[moonwire.Span]]) -> None:
        super().__init__()
        self.decoder = decoder
        self.destinations = destinations
        self.regions: list[moonwire.Region] = []
        self.transfers: list[moonwire.Transfer] = []

    def update(self, keys: Any, values: Any, layer: int, *rest: Any, **options: Any) -> Any:
        tensors = [keys.contiguous(), values.contiguous()]
        regions = self.decoder.engine.register_many(tensors, moonwire.Access.LOCAL_ONLY)
        self.regions += regions
        self.transfers.append(self.decoder.submit_write(regions, self.destinations[layer]))
        return super().update(keys, values, layer, *rest, **options)


@torch.no_grad()  # type: ignore[misc]
def prefill(model_name: str, decoder_name: str, request: str) -> None:
    tokens, layers = json.loads(request)
    destinations = [[moonwire.Span(*fields) for fields in layer] for layer in layers]
    with moonwire.Engine() as engine, engine.open(decoder_name) as decoder:
        cache = SendingCache(decoder, destinations)
        logits = load(model_name)(torch.tensor([tokens]), past_key_values=cache).logits
        moonwire.wait_all(cache.transfers)
        engine.unregister_many(cache.regions)
        decoder.notify(str(int(logits[0, -1].argmax())))


def receive_cache(model: Any, model_name: str, tokens: list[int]) -> tuple[Any, int]:
    """Gives the prompt's keys and values, and the first token after it."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    layers = torch.zeros(config.num_hidden_layers, 2, 1, heads, len(tokens), width)
    with moonwire.Engine() as engine:
        spans = [[astuple(region) for region in engine.register_many(layer)] for layer in layers]
        worker = multiprocessing.get_context("spawn").Process(
            target=prefill, args=(model_name, engine.name, json.dumps([tokens, spans]))
        )
        worker.start()
        worker.join()
        first_token = int(engine.receive(timeout=0).data)
        for row in engine.counters():
            print(f"{row.bytes_written} bytes of KV cache came over {row.transport}")
    return layers, first_token


@torch.no_grad()  # type: ignore[misc]
def decode(model: Any, layers: Any, first_token: int, count: int) -> list[int]:
    cache = DynamicCache()
    for number, (keys, values) in enumerate(layers):
        cache.update(keys, values, number)
    tokens = [first_token]
    while len(tokens) < count:
        logits = model(torch.tensor([tokens[-1:]]), past_key_values=cache).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="The Moon has no atmosphere to speak of, and so")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    options = parser.parse_args()
    model, tokenizer = load(options.model), AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer.encode(options.prompt)

    answer = decode(model, *receive_cache(model, options.model, prompt), options.tokens)
    print(options.prompt + tokenizer.decode(answer))

    model.generation_config.eos_token_id = None  # decode() does not stop at it either.
    alone = model.generate(torch.tensor([prompt]), max_new_tokens=len(answer), do_sample=False)
    if alone[0].tolist() != prompt + answer:
        sys.exit(f"A single process says otherwise: {tokenizer.decode(alone[0])}")
    print(f"All {len(answer)} tokens equal a single process's.")


if __name__ == "__main__":
    main()
