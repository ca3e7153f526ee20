"""Damaged bytes in a stored file are refused, wherever they lie."""

import ctypes
import json
import random
import shutil
import signal

import h5py
import pytest
from harness import TIMEOUT, assert_says, wait_for_steps
from language import T5, checkpoint_of

SEAL = len("switchyard xxh128 ") + 32 + 1


def flipped(contents, at):
    """With the lowest bit of one byte changed: in a weight, the least that can go wrong."""
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


def damage(path, dataset):
    with h5py.File(path) as file:
        at = file[dataset].id.get_offset()
    path.write_bytes(flipped(path.read_bytes(), at))


@pytest.mark.parametrize("ranks", [1, 2])
def test_one_bit_of_a_checkpoint_stops_all_that_reads_it(switchyard, tiny, corpus, ranks):
    checkpoint = checkpoint_of(switchyard.run(tiny, output="out.h5"))
    damage(checkpoint, "w_in/value")
    before = {path: path.read_bytes() for path in switchyard.folder.glob("out.*")}
    train = ("run", "experiment.toml", "--set=steps=4", "-o")
    commands = [(*train, "out.h5", "--resume"), (*train, "new.h5", "--set=train.init=out.ckpt")]
    commands += [("evaluate", "out.ckpt", "--corpus", corpus)] * (ranks == 1)
    commands += [("generate", "out.h5", "--prompt=hen")]
    for command in commands:
        assert_says(switchyard.refused(*command, ranks=ranks), "out.ckpt", "checksum")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("kind", ["result", "checkpoint", "corpus", "trace"])
def test_no_byte_of_a_file_is_outside_its_checksum(switchyard, tiny, corpus, kind):
    result = switchyard.run(tiny | {"record.trace": True})
    switchyard("export", result.path, "--as=trace", "-o", "trace.h5")
    place = ("place", "--topology=dgx-a100", "--devices=2", "-o", "out.json", "--force")
    good, command = {
        "result": (result.path, ("show", "copy")),
        "checkpoint": (checkpoint_of(result), ("generate", "copy", "--prompt=hen")),
        "corpus": (corpus, ("evaluate", checkpoint_of(result), "--corpus=copy")),
        "trace": (switchyard.folder / "trace.h5", (*place, "--loads=copy")),
    }[kind]
    whole, copy = good.read_bytes(), switchyard.folder / "copy"
    size = len(whole)
    places = [8, size - SEAL - 1, size - SEAL, size - 2, size - 1]
    places += random.Random(kind).sample(range(8, size), 10)
    # A host that crashes leaves zeros in place of the last blocks.
    for contents in (*(flipped(whole, at) for at in places), whole[:-512] + bytes(512)):
        copy.write_bytes(contents)
        assert_says(switchyard.refused(*command), "copy", "damaged")
    copy.write_bytes(whole)
    switchyard(*command)


def test_the_checksum_is_xxh3_of_all_before_it(switchyard, tiny):
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.restype, xxh3.argtypes = Hash, (ctypes.c_char_p, ctypes.c_size_t)
    whole = checkpoint_of(switchyard.run(tiny | {"model.d_ff": 512})).read_bytes()
    found = xxh3(whole, len(whole) - SEAL)
    assert whole[-SEAL:].decode() == f"switchyard xxh128 {found.high:016x}{found.low:016x}\n"


def test_a_result_that_a_signal_ended_has_its_checksum(switchyard):
    name = switchyard.experiment({"steps": 400, "execute.delay": "20 ms"})
    process = switchyard.start("run", name, "-o", "out.h5")
    wait_for_steps(process, switchyard.folder / "out.h5", 1)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=TIMEOUT)
    damage(switchyard.folder / "out.h5", "routing/kept")
    assert_says(switchyard.refused("run", name, "-o", "out.h5", "--resume"), "checksum")


def test_a_sweep_runs_a_damaged_point_again_only_when_forced(switchyard):
    words = ("sweep", switchyard.experiment(), "-o", "out", "--vary=seed=0,1")
    switchyard(*words)
    point = switchyard.folder / "out/seed=1.h5"
    point.write_bytes(flipped(point.read_bytes(), 5000))
    assert_says(switchyard.refused(*words), "seed=1.h5", "checksum", "--force")
    assert_says(switchyard(*words, "--force").stderr, "1 of 2 points to run")


def test_a_checkpoint_edited_with_h5py_opens_with_a_warning(switchyard, tiny, corpus):
    checkpoint = checkpoint_of(switchyard.run(tiny, output="out.h5"))
    words = ("evaluate", checkpoint, "--corpus", corpus)
    assert "checksum" not in switchyard(*words).stderr
    with h5py.File(checkpoint, "r+") as file:
        file["w_out/value"][0, 0] = 0
    resume = ("run", "experiment.toml", "-o", "out.h5", "--set=steps=4", "--resume")
    for done in (switchyard(*words), switchyard(*resume, ranks=2)):
        assert done.stderr.count("out.ckpt has lost its checksum") == 1


def test_an_exported_model_is_checked_but_its_config_may_be_edited(switchyard, tiny):
    result = switchyard.run(tiny | T5 | {"model.experts": 1, "routing.top_k": 1})
    switchyard("export", result.path, "--as=transformers", "-o", "model")
    config = switchyard.folder / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_cache": False}))
    switchyard("generate", "model", "--prompt=hen")
    for name in ("model.safetensors", "spiece.model"):
        copy = shutil.copytree(config.parent, switchyard.folder / f"bad-{name}") / name
        copy.write_bytes(flipped(copy.read_bytes(), copy.stat().st_size - 4))
        assert_says(switchyard.refused("generate", copy.parent, "--prompt=hen"), name, "checksum")


def test_a_checkpoint_is_written_once(switchyard, tiny):
    """Linux adds the bytes that a process wrote to those of the shell that waited for it."""
    name = switchyard.experiment(tiny | {"steps": 1, "model.d_ff": 4096})
    counting = ["sh", "-c", '"$@" >/dev/null && grep wchar /proc/$$/io', "sh"]
    written = int(switchyard("run", name, "-o", "out.h5", wrapper=counting).stdout.split()[1])
    size = (switchyard.folder / "out.ckpt").stat().st_size
    assert size > 10e6  # beside which the result is small
    assert 0.95 * size < written < 1.1 * size
