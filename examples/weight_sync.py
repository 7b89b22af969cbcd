"""One process publishes a state dict, and two others pull it into their own models.

The publisher does nothing for each reader, and nobody can write to its weights. Needs torch.
"""

import hashlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

import moonwire


def make_weights(seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    layer = torch.nn.TransformerEncoderLayer(512, 8, dtype=torch.bfloat16, batch_first=True)
    weights: dict[str, Any] = torch.nn.TransformerEncoder(layer, num_layers=6).state_dict()
    return weights


def digest(weights: dict[str, Any]) -> str:
    summed = hashlib.sha256()
    for tensor in weights.values():
        summed.update(tensor.view(torch.uint8).numpy())
    return summed.hexdigest()


def pull(publisher_name: str, manifest: dict[str, moonwire.Span], seed: int) -> tuple[str, str]:
    """Gives the digests of this reader's weights before and after."""
    weights = make_weights(seed)
    before = digest(weights)
    with moonwire.Engine() as engine, engine.open(publisher_name) as publisher:
        regions = engine.register_many(weights.values(), moonwire.Access.LOCAL_ONLY)
        publisher.read(regions, [manifest[name] for name in weights])
    return before, digest(weights)


def main() -> None:
    weights = make_weights(seed=0)
    spawn = multiprocessing.get_context("spawn")
    with moonwire.Engine() as engine, ProcessPoolExecutor(2, spawn) as readers:
        regions = engine.register_many(weights.values(), moonwire.Access.READ_ONLY)
        manifest: dict[str, moonwire.Span] = dict(zip(weights, regions, strict=True))
        pulls = [readers.submit(pull, engine.name, manifest, seed) for seed in (1, 2)]
        for number, (before, after) in enumerate(each.result() for each in pulls):
            print(f"reader {number}: {before[:12]} -> {after[:12]}")
            if not before != after == digest(weights):
                sys.exit("its weights are not the publisher's")
    print(f"Both readers have all {len(regions)} tensors, {sum(r.nbytes for r in regions)} bytes.")


if __name__ == "__main__":
    main()
