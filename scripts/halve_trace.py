"""Deals a trace's documents into two traces that share none, with each domain's in turn."""

import argparse
from pathlib import Path

import h5py
import numpy as np

BY_TOKEN = ("expert_ids", "router_logits", "gate_weights", "padding", "document", "token_domain")


def halve(trace: Path, outputs: list[Path]) -> None:
    with h5py.File(trace) as whole:
        document, domain = whole["document"][...], whole["token_domain"][...]
        documents = [np.unique(document[domain == one]) for one in np.unique(domain)]
        for number, output in enumerate(outputs):
            kept = np.isin(document, np.concatenate([own[number::2] for own in documents]))
            output.parent.mkdir(parents=True, exist_ok=True)
            with h5py.File(output, "x") as half:
                half.attrs.update(whole.attrs)
                for name in whole:
                    if name in BY_TOKEN:
                        half.create_dataset(name, data=whole[name][...][kept], compression="gzip")
                    else:
                        whole.copy(name, half)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("halves", type=Path, nargs=2)
    given = parser.parse_args()
    halve(given.trace, given.halves)
