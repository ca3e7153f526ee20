"""Records the shipped trace `granite`. It needs the `test` group of pyproject.toml.

hf download ibm-granite/granite-3.1-1b-a400m-instruct --local-dir granite
scripts/corpus out/granite-corpus.h5 --tokenizer "$PWD/granite"
PYTHONPATH=python python scripts/granite_trace.py granite out/granite-corpus.h5 out/granite.h5
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import switchyard
import torch
import transformers

DOCUMENTS = 6  # of each domain
LENGTH = 512


def documents_of(corpus: Path) -> list[tuple[str, Any]]:
    """The starts of documents drawn at random. The domains take turns."""
    with h5py.File(corpus) as file:
        documents = np.split(file["tokens"][...], file["document_start"][1:])
        names = file["domain"].asstr()[...][file["document_domain"][...]]
    draw, chosen = random.Random(0), {}
    for domain in sorted(set(names)):
        own = [d for d, n in zip(documents, names, strict=True) if n == domain and len(d) >= LENGTH]
        chosen[domain] = draw.sample(own, DOCUMENTS)
    return [(name, own[i][:LENGTH]) for i in range(DOCUMENTS) for name, own in chosen.items()]


def shrink(recording: Path, output: Path) -> None:
    """Leaves out the gate's weights, which would be most of the file."""
    with h5py.File(recording) as full, h5py.File(output, "x") as small:
        small.attrs.update({k: v for k, v in full.attrs.items() if k != "final_weights"})
        ids = full["expert_ids"][...].astype(np.int8)
        packed = {"compression": "gzip", "compression_opts": 9}
        small.create_dataset("expert_ids", data=ids, chunks=(4096, 1, ids.shape[2]), **packed)
        for name in ("document", "token_domain"):
            small.create_dataset(name, data=full[name][...].astype(np.int16), **packed)
        full.copy("domain", small)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "corpus", "output"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    if given.output.exists():
        parser.error(f"{given.output} already exists")
    model = transformers.AutoModel.from_pretrained(given.model, dtype=torch.float32)
    model.config.name_or_path = ""
    with tempfile.TemporaryDirectory() as scratch:
        recording = Path(scratch) / "full.h5"
        with torch.no_grad(), switchyard.record(model, recording) as trace:
            for trace.domain, tokens in documents_of(given.corpus):
                model(input_ids=torch.tensor(tokens[None].astype(np.int64)), use_cache=False)
        shrink(recording, given.output)


if __name__ == "__main__":
    main()
