"""Python's side of switchyard, a testbed for Mixture-of-Experts systems research."""

from switchyard import figures
from switchyard._batch import Batch, Step
from switchyard._datasets import open, open_sweep
from switchyard._driving import main, run, sweep
from switchyard._own_routers import check_gradient, router
from switchyard._program import Error
from switchyard._recording import record
from switchyard._values import load_experiment, predict_exchange, read_result, simulate

__all__ = [
    "Batch",
    "Error",
    "Step",
    "check_gradient",
    "figures",
    "load_experiment",
    "main",
    "open",
    "open_sweep",
    "predict_exchange",
    "read_result",
    "record",
    "router",
    "run",
    "simulate",
    "sweep",
]
