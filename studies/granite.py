"""The shipped trace of Granite, for studies that need more of it than a replay."""

from pathlib import Path

import h5py
from study import HERE, Study

TRACE = HERE.parent / "traces/granite.h5"


def granite_config(study: Study) -> Path:
    """The model's config.json, which gives a sampler the trace's shape."""

    def write(path: Path) -> None:
        with h5py.File(TRACE) as trace:
            path.write_text(trace.attrs["config"])

    return study.kept(".json", write, "granite's config")
