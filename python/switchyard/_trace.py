"""Writes a trace, a block of tokens at a time. docs/reference/formats.md has the format."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

CHUNK_VALUES = 1 << 15


class TraceWriter:
    """The file appears when it is closed, and not before."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} already exists; name another, or pass overwrite=True")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.tokens = path, 0
        self.staged = path.with_name(f".switchyard-{uuid.uuid4().hex}.partial")
        self.file = h5py.File(self.staged, "x")
        self.file.attrs.update(format="switchyard-trace", format_version=1)
        self._domains: dict[str | None, int] = {}

    def number_domain(self, name: str | None) -> int:
        """Its number in `token_domain`. Tokens without a label are a domain too."""
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a domain is a name such as 'code', not {name!r}")
        return self._domains.setdefault(name, len(self._domains))

    def append(self, blocks: Mapping[str, NDArray[Any]]) -> None:
        """Each block has the token as its first axis."""
        end = self.tokens + len(blocks["document"])
        for name, block in blocks.items():
            if name not in self.file:
                inner = block.shape[1:]
                # A run reads one layer at a time.
                chunks = (max(1, CHUNK_VALUES // inner[1]), 1, inner[1]) if inner else True
                self.file.create_dataset(
                    name,
                    (0, *inner),
                    block.dtype,
                    maxshape=(None, *inner),
                    chunks=chunks,
                    shuffle=True,
                    compression="gzip",
                    compression_opts=1,
                    rdcc_nbytes=64 << 20,
                )
            self.file[name].resize(end, axis=0)
            self.file[name][self.tokens :] = block
        self.tokens = end

    def close(self, failure: object, *_details: object) -> None:
        """Keeps the file if it has any token; after a failure, as NAME.unfinished.h5."""
        for dataset in self.file.values():
            if dataset.maxshape[0] is None:  # an interrupt may have come within `append`
                dataset.resize(self.tokens, axis=0)
        if any(name is not None for name in self._domains):
            self.file["domain"] = [str(name or "") for name in self._domains]
        elif "token_domain" in self.file:
            del self.file["token_domain"]
        self.file.close()
        if self.tokens > 0:
            os.replace(
                self.staged, self.path.with_suffix(".unfinished.h5") if failure else self.path
            )
        else:
            self.staged.unlink()
