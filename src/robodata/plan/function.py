"""The planning stage of `convert(..., transform=function)`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from robodata.episode import Source
from robodata.errors import DataError, Report, UsageError
from robodata.formats.modality import MODALITY, column_groups
from robodata.options import Job
from robodata.plan.transformed_columns import warn_of_other_orders
from robodata.transforms.function import ApplyFunction, pickled


def with_function(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """Apply the job's function to each source. It is called here on one episode of each, which gives the schema."""
    assert job.function is not None
    if job.run.shard:
        raise UsageError("a transform function cannot be used with shards, since finalize cannot run it; Ray can")
    if job.arms.trajs:
        raise UsageError("--trajs replaces the values that the function changes; transform the output instead")
    warn_of_other_orders(sources, report)
    code = pickled(job.function.call)
    result = []
    for source in sources:
        transform = ApplyFunction(job.function.name, code, source.schema, source.schema, source.source_keys)
        result.append(_applied(source, _fitted(transform, source, job), report))
    return result


def _fitted(transform: ApplyFunction, source: Source, job: Job) -> ApplyFunction:
    """With --on-error skip, the first episode that works gives the schema."""
    errors = []
    for ref in source.episodes:
        try:
            return transform.fitted_to(source.read(ref))
        except DataError as error:
            if job.run.on_error != "skip":
                raise
            errors.append(error)
    raise errors[0]


def _applied(source: Source, transform: ApplyFunction, report: Report) -> Source:
    before, after = transform.before.features, transform.after.features
    reshaped = [key for key in before if key in after and before[key].shape != after[key].shape]
    if any(column_groups(source, key) for key in reshaped):
        report.warn(f"{MODALITY} is not carried over, because the function changes the columns that it describes")
        source = replace(source, side_files={name: p for name, p in source.side_files.items() if name != MODALITY})
    source_keys = {key: old for key, old in source.source_keys.items() if key in transform.after.entries}
    return replace(source.apply(transform), source_keys=source_keys)
