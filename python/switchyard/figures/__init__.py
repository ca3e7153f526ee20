"""Each figure of the report, as a function that returns a plotly figure.

A source is a result, a folder, a list of those, or what `open` or `open_sweep` gives, or a
selection of it. A figure of one run takes the first that has its data.
Where no result has, a function raises `NoData`.
"""

from switchyard.figures._capacity import drops_against_capacity, drops_against_time
from switchyard.figures._drawing import NoData
from switchyard.figures._job import job_time, pipeline, stage_memory
from switchyard.figures._loads import domain_load, expert_load, layer_load
from switchyard.figures._quality import (
    quality_against_drops,
    quality_against_time,
    quality_by_domain,
)
from switchyard.figures._saving import save
from switchyard.figures._time import (
    measured_stragglers,
    measured_time,
    modelled_stragglers,
    modelled_time,
)
from switchyard.figures._timelines import timelines
from switchyard.figures._traffic import bytes_by_tier, traffic_matrix
from switchyard.figures._training import (
    loss,
    loss_against_time,
    specialisation,
    subsets,
)
from switchyard.figures._validation import validation

__all__ = [
    "NoData",
    "bytes_by_tier",
    "domain_load",
    "drops_against_capacity",
    "drops_against_time",
    "expert_load",
    "job_time",
    "layer_load",
    "loss",
    "loss_against_time",
    "measured_stragglers",
    "measured_time",
    "modelled_stragglers",
    "modelled_time",
    "pipeline",
    "quality_against_drops",
    "quality_against_time",
    "quality_by_domain",
    "save",
    "specialisation",
    "stage_memory",
    "subsets",
    "timelines",
    "traffic_matrix",
    "validation",
]
