"""`inspect` and `validate`: see a dataset, and prove that a conversion is right."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robodata.checks.findings import Finding, Validation
from robodata.errors import DataError, Problem

if TYPE_CHECKING:
    from robodata.plan.build import Plan

__all__ = ["Finding", "Validation", "validate", "verify_build"]

StrPath = str | os.PathLike[str]


def validate(
    path: StrPath,
    against: StrPath | Sequence[StrPath] = (),
    *,
    deep: bool = False,
    lerobot: bool = False,
    trainer: str | None = None,
) -> Validation:
    """Check a LeRobot dataset or an output for a trainer, and compare it with the sources in `against`.

    Errors in the data are returned, not raised. `deep` decodes and compares every image. `lerobot` also reads the
    dataset through `LeRobotDataset`. `trainer` is `--for`: "gr00t", "openpi" or "lerobot".
    """
    from robodata.checks.validation import run_checks

    sources = [against] if isinstance(against, (str, os.PathLike)) else against
    return run_checks(os.fspath(path), [os.fspath(source) for source in sources], deep, lerobot, trainer=trainer)


def verify_build(build: Path, plan: Plan) -> None:
    """`--verify`: raises `DataError` unless the dataset in `build` is sound and matches the plan's sources."""
    from robodata.checks.validation import run_checks

    result = run_checks(str(plan.job.output), build=build)
    if not result.ok:
        problems = [Problem(error.where, f"{error.message} [{error.code}]") for error in result.errors]
        raise DataError(f"--verify found errors, so {plan.job.output} was not published", problems)
    for compared in result.checked[1:]:  # the first line is about the dataset alone
        plan.report.notice(f"--verify: {compared}")
