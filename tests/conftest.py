import pytest

pytest.register_assert_rewrite("harness", "language")

from fit import Fits  # noqa: E402
from harness import CHECKOUT, PROGRAM, Switchyard  # noqa: E402
from language import TINY, write_corpus  # noqa: E402


@pytest.fixture
def switchyard(tmp_path, monkeypatch):
    """The program, in an empty folder of its own."""
    if not PROGRAM.is_file():
        pytest.fail(f"{PROGRAM} is missing; build it, or name the program in SWITCHYARD")
    monkeypatch.setenv("SWITCHYARD", str(PROGRAM))  # for the Python package
    program = Switchyard(tmp_path)
    yield program
    program.end_all()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(Switchyard(tmp_path_factory.mktemp("corpus")))


@pytest.fixture
def tiny(corpus):
    """The settings of a tiny training run."""
    return TINY | {"batch.corpus": str(corpus)}


@pytest.fixture
def published(tmp_path):
    """Fits to the published measurements, where a copy of them lies beside the checkout."""
    data = CHECKOUT.parent / "shared/data"
    if not (data / "kernels").exists():
        pytest.skip("the published measurements are missing")
    return Fits(PROGRAM, data, tmp_path)
