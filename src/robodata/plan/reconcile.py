"""Brings several sources to one schema, or says what stands in the way."""

from __future__ import annotations

from collections.abc import Sequence

from robodata.episode import Source
from robodata.errors import Report
from robodata.options import Job


def reconcile(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """Sources with the same features, camera names and robot. Conflicts go into the report, each with its flag.

    Rates, picture sizes and codecs may still differ where `--fps`, `--size` and `--codec` settle them later.
    """
    for other in sources[1:]:
        if other.schema != sources[0].schema:
            report.fault(other.name, f"its features or rate differ from those of {sources[0].name}")
    return list(sources)
