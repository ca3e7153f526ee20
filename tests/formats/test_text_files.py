"""What every reader of text does with a file that is not text, or is far too long."""

import gzip
import pickle
import time
import zipfile

import numpy as np
import pytest
from harness import TIMEOUT, assert_says

READERS = {
    "import": ["import", "in", "-o", "t.h5"],
    "log": ["import", "in", "--as=log", "-o", "t.h5"],
    "counts": ["import", "in", "--as=counts", "-o", "t.h5"],
    "slurm": ["import", "in", "--as=slurm", "--like=dgx-h100", "-o", "t.toml"],
    "astra": ["import", "in", "--as=astra-sim", "--like=dgx-h100", "-o", "t.toml"],
    "place": ["place", "--topology=dgx-h100", "--loads=in", "-o", "p.json"],
    "calibrate": ["calibrate", "--topology=dgx-h100", "in", "-o", "t.toml"],
    "predict": ["predict", "--topology=dgx-h100", "--matrix=in"],
    "corpus": ["corpus", "text=in", "-o", "c.h5"],
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("start", [b"1,", b'{"topk_ids": ['], ids=["table", "json"])
def test_a_line_of_a_gigabyte_is_refused(switchyard, reader, start):
    # Gzip's members follow each other, so the file itself is small.
    (switchyard.folder / "in").write_bytes(
        gzip.compress(start) + gzip.compress(b"1," * 2**19) * 1024
    )
    assert_says(switchyard.refused(*READERS[reader]), "in", "the limit of", "MiB")


def test_a_reader_obeys_sigterm_in_a_file_of_gigabytes(switchyard):
    (switchyard.folder / "in").write_bytes(gzip.compress(b"\n" * 2**24) * 2**8)
    process = switchyard.start(*READERS["log"])
    while process.poll() is None and not list(switchyard.folder.glob(".*")):
        time.sleep(0.01)  # until the rows have a place to wait in
    process.terminate()
    assert_says(process.communicate(timeout=TIMEOUT)[1], "stopped by SIGTERM")
    assert [path.name for path in switchyard.folder.iterdir()] == ["in"]


def test_json_that_would_fill_the_memory_is_refused(switchyard):
    switchyard.write("in", '{"layer": 0, "topk_ids": [' + "[]," * 10**7 + "[]]}")
    assert_says(switchyard.refused(*READERS["import"]), "10,000,000 lists")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("value", [{"logical_count": [[1, 2]]}, [[1, 2]], np.ones((2, 2))])
def test_a_pickle_is_called_a_pickle(switchyard, value, protocol, packed):
    data = pickle.dumps(value, protocol)
    (switchyard.folder / "in").write_bytes(gzip.compress(data) if packed else data)
    for reader in ("import", "place"):
        assert_says(switchyard.refused(*READERS[reader]), "pickle", "numpy.save")


def test_other_binary_files_are_named(switchyard):
    with zipfile.ZipFile(switchyard.folder / "in", "w") as archive:
        archive.writestr("recorder/data.pkl", pickle.dumps({}))
    assert_says(switchyard.refused(*READERS["import"]), "torch.save", "logical_count")
    for data, words in [
        ("1,2\n3,4\n".encode("utf-16"), "UTF-16 text; save it as UTF-8"),
        ("1,2\n3,4\n".encode("utf-16-le"), "UTF-16 text; save it as UTF-8"),
        (b"PAR1\x15\x04\0\0", "Parquet"),
        (b"\x28\xb5\x2f\xfd\0\0", "zstd"),
        (np.arange(1, 9, dtype="<i4").tobytes(), "binary or damaged"),
    ]:
        (switchyard.folder / "in").write_bytes(data)
        assert_says(switchyard.refused(*READERS["import"]), words)
