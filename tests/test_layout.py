"""The order of the folders, their sizes, and the tests that mirror them."""

import re

from harness import CHECKOUT

SOURCE = CHECKOUT / "src"
ORDER = re.findall(r"^switchyard_folder\((\w+)", (SOURCE / "CMakeLists.txt").read_text(), re.M)
FOLDERS = {"kernels": CHECKOUT / "kernels"} | {name: SOURCE / name for name in ORDER}
# The only folder that may include each of these libraries.
OWNERS = {"mpi.h": "comm", "nccl.h": "comm", "hdf5.h": "store", "boost": "cli"}


def files_of(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".inc")]


def includes_of(folder):
    for path in files_of(folder):
        for bracket, name in re.findall(r'^\s*#\s*include ([<"])([^>"]+)', path.read_text(), re.M):
            yield path, name, bracket == '"'


def out_of_order(folders):
    allowed = {"switchyard"}  # the public header, which includes nothing of ours
    for name, folder in folders.items():
        allowed.add(name)
        for path, header, ours in includes_of(folder):
            if ours and (header.split("/")[0] not in allowed or ".." in header):
                yield f"{name}/{path.name} includes {header}"


def test_every_folder_has_its_place_in_the_order_and_in_the_manual():
    assert sorted(ORDER) == sorted(path.name for path in SOURCE.iterdir() if path.is_dir())
    page = (CHECKOUT / "docs/architecture.md").read_text()
    assert re.findall(r"^\| `(\w+)/` \|", page, re.M) == list(FOLDERS)


def test_a_folder_includes_only_those_before_it():
    assert list(out_of_order(FOLDERS)) == []


def test_an_include_out_of_order_would_be_found():
    assert "cli/run.cpp includes run/run.h" in out_of_order({"cli": FOLDERS["cli"]} | FOLDERS)


def test_each_heavy_library_stays_in_one_folder():
    found = {
        (header.split("/")[0], name)
        for name, folder in FOLDERS.items()
        for _, header, ours in includes_of(folder)
        if header.split("/")[0] in OWNERS and not ours
    }
    assert found == set(OWNERS.items())


def test_no_folder_holds_a_tenth_of_the_source():
    lines = {
        name: sum(path.read_text().count("\n") for path in files_of(SOURCE / name))
        for name in ORDER
    }
    assert max(lines.values()) < sum(lines.values()) / 10, lines


def test_the_tests_mirror_the_folders():
    others = {"docs", "fuzz", "python", "scripts", "stored", "support", "__pycache__"}
    tested = {path.name for path in (CHECKOUT / "tests").iterdir() if path.is_dir()} - others
    assert tested == set(FOLDERS)
