"""How long a planned job will take on this machine, and how large its output will be. Both are rough."""

from __future__ import annotations

from dataclasses import dataclass

from robodata.errors import count, size_text
from robodata.machine import usable_cores
from robodata.plan.build import Plan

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
        if sizing.divider is None:
            workers = max(1, min(workers, len(plan.units)))
        nbytes = frames * sizing.bytes_per_frame
        seconds = max(frames * sizing.seconds_per_frame / workers, nbytes / _DISK_BYTES_A_SECOND)
        has_choice = sizing.h264_saves > 0 and not job.change.sets_encoder and seconds >= _LONG_SECONDS
        return cls(seconds, nbytes, workers, seconds - frames * sizing.h264_saves / workers if has_choice else None)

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


def _duration(seconds: float) -> str:
    if seconds >= 5400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 90 else f"{max(1, seconds):.0f} s"
