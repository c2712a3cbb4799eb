"""How long a planned job will take on this machine, and how large its output will be. Both are rough."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from robodata.episode import Source
from robodata.errors import count, size_text
from robodata.machine import usable_cores
from robodata.plan.build import Plan
from robodata.plan.listing import stamp_of

_DISK_BYTES_A_SECOND = 300e6
_LONG_SECONDS = 600


@dataclass(frozen=True)
class Estimate:
    seconds: float
    nbytes: float
    workers: int
    h264_seconds: float | None  # set if the job is long, and AV1 only by default

    @classmethod
    def of(cls, plan: Plan) -> Estimate:
        job, sizing = plan.job, plan.writer.sizing()
        frames = sum(unit.frames for unit in plan.units)
        cores = max(1, usable_cores() // job.run.encoder_threads)
        workers = min(job.run.workers or cores, sizing.most_workers or cores, cores)
        if sizing.divider is None or job.function:
            workers = max(1, min(workers, len(plan.units)))
        nbytes = _copied_bytes(plan) or frames * sizing.bytes_per_frame
        seconds = max(frames * sizing.seconds_per_frame / workers, nbytes / _DISK_BYTES_A_SECOND)
        is_advised = _may_choose_h264(plan) and seconds >= _LONG_SECONDS
        return cls(seconds, nbytes, workers, seconds - frames * sizing.h264_saves / workers if is_advised else None)

    def __str__(self) -> str:
        return f"roughly {_duration(self.seconds)} on {count(self.workers, 'worker')}, and {size_text(self.nbytes)}"

    @property
    def advice(self) -> str:
        if self.h264_seconds is None:
            return ""
        return (
            f"AV1 takes roughly {_duration(self.seconds)} here. With --codec h264 it would be "
            f"{_duration(self.h264_seconds)}, for about the same size and quality; but lerobot records in AV1, "
            "and a merge of the two codecs encodes one of them again"
        )


def h264_advice(plan: Plan) -> str:
    """Return the estimate's advice, without looking at the files of a job that can get none."""
    return Estimate.of(plan).advice if _may_choose_h264(plan) else ""


def _may_choose_h264(plan: Plan) -> bool:
    """With --into, the dataset has decided the codec."""
    return plan.writer.sizing().h264_saves > 0 and not (plan.job.change.sets_encoder or plan.target)


def _copied_bytes(plan: Plan) -> float:
    """Return the size of a copy of LeRobot datasets, from their files. For any other job, return 0."""
    is_lerobot = plan.job.to.startswith("lerobot") and all(source.format == "lerobot" for source in plan.sources)
    if not (is_lerobot and plan.writer.sizing().copies):
        return 0
    listed = {source.root: source for source in plan.listed}
    return sum(_kept_bytes(source, listed[source.root]) for source in plan.sources)


def _kept_bytes(source: Source, listed: Source) -> float:
    """Return the size of the tables and of the kept cameras' files, times the share of the frames that is kept."""
    dropped = _camera_keys(listed) - _camera_keys(source)
    paths: set[Path] = {*listed.files, *(listed.root / ref.file for ref in listed.episodes)}
    stamps = (stamp_of(path) for path in paths if dropped.isdisjoint(path.parts))
    share = sum(ref.length for ref in source.episodes) / max(1, sum(ref.length for ref in listed.episodes))
    return share * sum(stamp[0] for stamp in stamps if stamp)


def _camera_keys(source: Source) -> set[str]:
    return {source.source_keys.get(key, key) for key in source.schema.cameras}


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(1, seconds):.0f} s"
