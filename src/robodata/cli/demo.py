"""The command that makes sample data."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from robodata import api
from robodata.cli.summary import summary
from robodata.options import Run


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")] = Path("robodata-demo"),
    sample: Annotated[
        str | None,
        typer.Option(
            "--sample",
            metavar="NAME",
            help="Draw a guide's sample: hdf5, bags, days, flawed, lerobot or rlds.",
        ),
    ] = None,
) -> None:
    """Draw a small recording and convert it. Nothing is downloaded.

    Example: robodata demo
    Example: robodata demo --sample hdf5
    """
    if sample is not None:
        from robodata.demo.samples import draw_sample

        print(f"Drew the sample {draw_sample(sample, folder)}")
        return
    from robodata.demo import draw_recording

    source = draw_recording(folder / "h2r")
    print(f"Drew a recording of a moving arm in {source}")
    result = api.convert(source, run=Run(overwrite=True))
    print(summary(result))
    raw, out, merged = (shlex.quote(str(path)) for path in (source, result.output, folder / "merged"))
    print(
        "\nTry next:\n"
        f"  robodata inspect {out} --html report.html\n"
        f"  robodata validate {out} --against {raw}\n"
        f"  robodata resample {out} --arm isr_keep40 --plot kept.png\n"
        f"  robodata merge {out} {out} -o {merged}"
    )


COMMANDS: tuple[Callable[..., None], ...] = (demo,)
