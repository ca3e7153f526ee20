"""A figure as a file for a paper."""

import os
import textwrap
from pathlib import Path
from typing import Any

from switchyard._program import Error

FORMATS = ("pdf", "svg", "png")
LETTER, LINE = 7, 16  # of a subtitle, in pixels


def with_wrapped_subtitle(figure: Any, width: int) -> Any:
    """A copy, if the subtitle is wider than the figure. plotly would cut it off."""
    lines = (figure.layout.title.subtitle.text or "").split("<br>")
    wrapped = [part for line in lines for part in textwrap.wrap(line, max(20, width // LETTER))]
    if len(wrapped) <= len(lines):
        return figure
    margin = figure.layout.margin.t + LINE * (len(wrapped) - len(lines))
    copy = type(figure)(figure)
    return copy.update_layout(title_subtitle_text="<br>".join(wrapped), margin_t=margin)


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
    figure = with_wrapped_subtitle(figure, width)
    options = {"format": kind, "width": width, "height": height or figure.layout.height}
    try:
        # No label has TeX, and MathJax would be fetched from the web.
        image = kaleido.calc_fig_sync(figure, options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise Error(
            "saving a figure needs Chrome or Chromium; install one, or name it in BROWSER_PATH"
        ) from error
    Path(path).write_bytes(image)
