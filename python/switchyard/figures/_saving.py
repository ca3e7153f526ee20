"""A figure as a file for a paper."""

import os
from pathlib import Path
from typing import Any

from switchyard._program import Error

FORMATS = ("pdf", "svg", "png")


def save(
    figure: Any, path: str | os.PathLike[str], width: int = 900, height: int | None = None
) -> None:
    """Writes a PDF, SVG or PNG file, by the path's suffix. The sizes are in pixels, 96 an inch.

    It needs the package kaleido, and Chrome or Chromium. It works offline.
    """
    kind = Path(path).suffix[1:].lower()
    if kind not in FORMATS:
        raise Error(f"{path}: the name of a figure must end in .pdf, .svg or .png")
    try:
        import kaleido
        from kaleido.errors import ChromeNotFoundError
    except ImportError as error:
        raise Error("saving a figure needs kaleido; pip install 'kaleido>=1.1'") from error
    options = {"format": kind, "width": width, "height": height or figure.layout.height}
    try:
        # No label has TeX, and MathJax would be fetched from the web.
        image = kaleido.calc_fig_sync(figure, options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise Error(
            "saving a figure needs Chrome or Chromium; install one, or name it in BROWSER_PATH"
        ) from error
    Path(path).write_bytes(image)
