import pytest

pytest.register_assert_rewrite("harness", "language")

from harness import PROGRAM, Switchyard  # noqa: E402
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
