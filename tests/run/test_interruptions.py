"""A run that is killed, interrupted or out of disk keeps its finished steps, and can go on."""

import os
import resource
import signal

import pytest
from harness import (
    ENVIRONMENT,
    TIMEOUT,
    assert_bitwise_equal,
    assert_says,
    ranks_of,
    wait_for_steps,
)

# The delay makes it last 100 s unless it is stopped, however fast the machine.
ENDLESS = {"steps": 2000, "execute.delay": "50 ms", "execute.backward": True}
SERIES = ("routing", "balance", "execute", "traffic/sent", "traffic/tier_bytes")


def start_endless(switchyard, **options):
    process = switchyard.start("run", switchyard.experiment(ENDLESS), "-o", "out.h5", **options)
    wait_for_steps(process, switchyard.folder / "out.h5", 3)
    return process


def finished_steps(switchyard):
    """Checks that each step which out.h5 calls finished is that of an unbroken run."""
    stopped = switchyard.read("out.h5")
    done = int(stopped["steps_done"])
    assert 3 <= done < ENDLESS["steps"]
    unbroken = switchyard.run(ENDLESS | {"steps": done, "execute.delay": None})
    assert_bitwise_equal(stopped, unbroken, SERIES, done)
    return done


def test_a_killed_run_keeps_every_finished_step(switchyard):
    process = start_endless(switchyard)
    assert switchyard.figures("out.h5")["steps_done"] >= 3  # readable while it runs
    process.kill()
    process.wait(TIMEOUT)
    done = finished_steps(switchyard)
    assert f"{done} of 2,000 steps (unfinished)" in switchyard("show", "out.h5").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
class TestSignals:
    def test_alone(self, switchyard, number):
        process = start_endless(switchyard)
        process.send_signal(number)
        out, err = process.communicate(timeout=TIMEOUT)
        assert process.returncode == 1
        assert_says(err, f"out.h5 holds {finished_steps(switchyard)} of", "--resume")
        assert "dropped" in out

    def test_to_one_rank_of_three(self, switchyard, number):
        process = start_endless(switchyard, ranks=3)
        os.kill(ranks_of(process)[-1], number)
        _, err = process.communicate(timeout=TIMEOUT)
        assert process.returncode == 1
        assert err.count(f"out.h5 holds {finished_steps(switchyard)} of") == 1

    def test_to_mpirun(self, switchyard, number):
        # mpirun passes SIGTERM on, and follows it with SIGKILL after this many seconds.
        patient = ENVIRONMENT | {"OMPI_MCA_odls_base_sigkill_timeout": "2"}
        process = start_endless(switchyard, ranks=2, env=patient)
        process.send_signal(number)
        _, err = process.communicate(timeout=TIMEOUT)  # the pipes close when every rank has ended
        assert process.returncode != 0
        assert err.count(f"out.h5 holds {finished_steps(switchyard)} of") == 1


def test_a_killed_rank_ends_the_job(switchyard):
    process = start_endless(switchyard, ranks=2)
    os.kill(ranks_of(process)[-1], signal.SIGKILL)
    process.communicate(timeout=TIMEOUT)
    assert process.returncode != 0
    finished_steps(switchyard)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_resuming_gives_the_bits_of_an_unbroken_run(switchyard, number):
    process = start_endless(switchyard)
    process.send_signal(number)
    process.communicate(timeout=TIMEOUT)
    before = switchyard.read("out.h5")
    done = int(before["steps_done"])

    # The rest would take minutes, so it is stopped again a few steps on.
    process = switchyard.start("run", "experiment.toml", "-o", "out.h5", "--resume", ranks=2)
    wait_for_steps(process, before.path, done + 3)
    os.kill(ranks_of(process)[0], signal.SIGINT)
    process.communicate(timeout=TIMEOUT)
    assert finished_steps(switchyard) >= done + 3
    times = switchyard.read("out.h5")["measured/step_seconds"]
    assert times[:done].tolist() == before["measured/step_seconds"][:done].tolist()  # not rerun


def test_resuming_lengthens_a_finished_run_on_other_ranks(switchyard):
    s = {"execute.backward": True, "record.tensors": True}
    switchyard.run(s | {"steps": 2}, output="out.h5", ranks=3)
    longer = switchyard.run(s | {"steps": 5}, "--resume", output="out.h5", ranks=2)
    assert longer["steps_done"] == 5
    groups = ("routing", "traffic", "balance", "execute", "placement", "tensors")
    assert_bitwise_equal(longer, switchyard.run(s | {"steps": 5}), groups)


@pytest.mark.parametrize("change", ["seed=1", "capacity.factor=2", "steps=1"])
def test_resuming_another_experiment_is_refused(switchyard, change):
    path = switchyard.run({"steps": 2}).path
    before = path.read_bytes()
    message = switchyard.refused("run", "experiment.toml", "-o", path, "--resume", "--set", change)
    assert_says(message, path.name, change.partition("=")[0], "--force")
    assert path.read_bytes() == before


def file_limit(size):
    """A limit on a file's size stands in for a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_result_too_large_for_the_disk_is_refused_at_once(switchyard):
    name = switchyard.experiment({"steps": 100_000})
    message = switchyard.refused("run", name, "-o", "out.h5", preexec_fn=file_limit(1 << 20))
    assert_says(message, "out.h5", "would take", "record")
    assert [path.name for path in switchyard.folder.iterdir()] == [name]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_full_disk_does_not_cost_the_earlier_result(switchyard, share):
    path = switchyard.run().path
    before = path.read_bytes()
    command = ("run", "experiment.toml", "-o", path, "--force")
    process = switchyard.start(*command, preexec_fn=file_limit(int(share * len(before))))
    _, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode in (1, 2)  # 2 where it was foreseen
    (message,) = err.splitlines()
    assert path.name in message
    assert path.read_bytes() == before
    assert {file.name for file in switchyard.folder.iterdir()} == {"experiment.toml", path.name}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_disk_that_fills_during_the_run_ends_every_rank(switchyard, ranks):
    process = start_endless(switchyard, ranks=ranks)
    for pid in ranks_of(process) if ranks > 1 else [process.pid]:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
    _, err = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 1, err
    (message,) = [line for line in err.splitlines() if line.startswith("error: ")]
    assert_says(message, "out.h5", "--resume")
    finished_steps(switchyard)
