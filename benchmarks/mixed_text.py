"""Text that is hard on a tokenizer: prose, code, many scripts, and odd spaces."""

import random
import unicodedata
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# Blocks of letters, marks, digits and symbols. Only what Unicode 3.2 had is used.
BLOCKS = [(0x21, 0x7F), (0xA0, 0x250), (0x300, 0x370), (0x370, 0x530), (0x590, 0x700)]
BLOCKS += [(0x900, 0x980), (0xE00, 0xE80), (0x1100, 0x1200), (0x1E00, 0x2000), (0x2000, 0x2800)]
BLOCKS += [(0x3000, 0x3100), (0x4E00, 0x9FA6), (0xAC00, 0xD7A4), (0xFB00, 0xFB50), (0xFF00, 0xFFF0)]
SPACES = [" ", " ", " ", "  ", "\n", "\n\n", "\t", " \n\n ", "\u00a0", "\u3000", "\u0085", "\x1c"]
SPACES += ["\u180e", "\u2028", "\u200b", "\x0b", "\x0c", "", "", " " * 25]
ODD = [
    "'s",
    "'T",
    "'LL",
    "'re",
    "'\u017f",
    "1234567",
    "3.14",
    "👩‍👩‍👧",
    "🇳🇴",
    "😀",
    "e\u0301",
    "\u212b",
]
ODD += ["<end>", "<|end_of_text|>", " <mask> ", "<tool>", "▁", "\ufffd", "\x01", "\x7f", "½", "𝒳"]


def documents(size: int = 1 << 20) -> list[str]:
    """So many bytes, or a little more. Half are the project's own docs and source.

    They have no carriage return and no space at either end, which `switchyard corpus` would remove.
    """
    draw = random.Random(0)
    known = unicodedata.ucd_3_2_0
    blocks = [[c for c in map(chr, range(*b)) if known.category(c) != "Cn"] for b in BLOCKS]
    files = sorted([*CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("src/*/*.cpp")])
    found = []
    for file in draw.sample(files, len(files)):
        real, made = file.read_text(encoding="utf-8")[:4000], ""
        while len(made.encode()) < len(real.encode()):
            word = "".join(draw.choices(draw.choice(blocks), k=draw.randint(1, 6)))
            made += draw.choice([word, word, draw.choice(ODD)]) + draw.choice(SPACES)
        found += [real.strip(), made.strip()]
        size -= len((real + made).encode())
        if size <= 0:
            return found
    raise ValueError("the project has too little text")
