"""Tables, the progress bar and the page of settings."""

import os
import re

import pytest
from harness import CHECKOUT


@pytest.mark.parametrize("source", ["gate", "uniform", "zipf", "domains", "trace"])
def test_every_table_names_its_routing_source(switchyard, source):
    s = switchyard.trace([[[0]]], name="routes.h5") if source == "trace" else {}
    name = switchyard.experiment(s | {"routing.source": source})
    closing = switchyard("run", name, "-o", "one.h5").stdout
    sweep = switchyard("sweep", name, "--vary", "seed=1,2", "-o", "two").stdout
    shown = (switchyard("show", path).stdout for path in ("one.h5", "two"))
    for table in (closing, sweep, *shown):
        assert re.search(rf"routing +.*{source}", table)
        assert ("the gate is untrained" in table) == (source == "gate")
    assert source in switchyard.figures("one.h5")["routing_source"]


def test_progress_is_drawn_only_on_a_terminal(switchyard):
    name = switchyard.experiment({"steps": 3})
    piped = switchyard("run", name)
    assert piped.stderr == ""

    screen, terminal = os.openpty()
    try:
        done = switchyard("run", name, "--force", stderr=terminal)
        os.write(terminal, b"<end>")
        drawn = b""
        while not drawn.endswith(b"<end>"):
            drawn += os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)
    assert re.search(rb"\r\[#+\] step 3/3", drawn)
    assert "step 3/3" not in done.stdout


def test_the_reference_page_of_settings_is_up_to_date(switchyard):
    page = (CHECKOUT / "docs/reference/settings.md").read_text(encoding="utf-8")
    assert switchyard("list", "settings", "--markdown").stdout == page


def test_the_page_of_settings_has_every_key_in_its_section(switchyard):
    keys = re.findall(r"^(\S+) \(default", switchyard("list", "settings").stdout, re.M)
    listed = []
    for section in switchyard("list", "settings", "--markdown").stdout.split("\n## ")[1:]:
        name = section.split("\n")[0]
        for key in re.findall(r"^\| `(\S+)` \|", section, re.M):
            assert name == (f"[{key.split('.')[0]}]" if "." in key else "Top level")
            listed.append(key)
    assert sorted(listed) == sorted(keys) != []
