"""Draws episodes' motion, a trace for each column, with the kept frames marked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from robodata.errors import RobodataError, UsageError
from robodata.resampling.report import Fit
from robodata.resampling.survey import Survey
from robodata.transforms.roles import column_names

_SUFFIXES = (".png", ".svg", ".jpg", ".jpeg", ".webp", ".pdf")
_WIDTH, _LEFT, _TOP, _ROW, _GAP, _BOTTOM = 1280, 170, 122, 66, 62, 56
_MOST_ROWS = 14
_INK, _FAINT, _PANEL, _TRACE, _KEPT, _GRIPPER, _WORST = (
    "#1f2933", "#66727f", "#f3f5f8", "#a3adb8", "#1665d8", "#0f9d6b", "#e0452b",
)  # fmt: skip
_OVERSAMPLING = 4  # Pillow does not smooth edges, so the picture is drawn larger and then reduced
_SCALE = 2  # pixels for each unit of the drawing


@dataclass(frozen=True)
class _Text:
    x: float
    y: float  # of its middle
    text: str
    size: int = 13
    colour: str = _INK
    anchor: str = "start"


@dataclass(frozen=True)
class _Line:
    points: np.ndarray
    colour: str
    width: float = 1.2


@dataclass(frozen=True)
class _Dots:
    points: np.ndarray
    colour: str
    radius: float


@dataclass(frozen=True)
class _Box:
    corners: tuple[float, float, float, float]
    colour: str


_Shape = _Text | _Line | _Dots | _Box


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"--plot {path}: the name must end in one of {', '.join(_SUFFIXES)}")


def draw(path: Path, title: str, fits: Sequence[Fit], survey: Survey) -> None:
    """The episodes side by side. Columns that stay still are left out, and of very many, those that move least."""
    roles, features = survey.roles, fits[0].take.source.schema.features
    if not roles.motion:
        raise UsageError("--plot has no observation.state to draw; pass --motion KEY")
    columns = [*roles.motion, *roles.grippers]
    tables = [np.hstack(survey.arrays(fit.take)[:2]) for fit in fits]
    spans = np.ptp(np.vstack(tables), axis=0)
    spans[(np.arange(len(columns)) >= len(roles.motion)) & (spans > 0)] = np.inf  # grippers come first
    rows = sorted(np.argsort(-spans, kind="stable")[: min(np.count_nonzero(spans) or len(spans), _MOST_ROWS)].tolist())

    height = _TOP + len(rows) * _ROW + _BOTTOM
    part = f" Of {len(columns)} columns, the {len(rows)} that move most are shown." if len(rows) < len(columns) else ""
    green = ", green for a gripper" if rows[-1] >= len(roles.motion) else ""
    red = "; the red line is the dropped frame farthest from the kept path" if any(f.deviation for f in fits) else ""
    legend = f"Dots are the kept frames{green}{red}.{part}"
    shapes: list[_Shape] = [_Text(24, 28, title or "All frames", 20), _Text(24, 54, legend, colour=_FAINT)]
    shapes.append(_Text(_LEFT - 52, _TOP - 15, "kept", colour=_FAINT, anchor="end"))
    for row, at in enumerate(rows):
        key, place = columns[at]
        name = column_names(key, features[key])[place].removeprefix("observation.")
        shapes.append(_Text(_LEFT - 52, _TOP + (row + 0.45) * _ROW, _shortened(name, 18), 12, anchor="end"))
    width = (_WIDTH - _LEFT - 24 + _GAP) / len(fits) - _GAP
    colours = [_KEPT if at < len(roles.motion) else _GRIPPER for at in rows]
    for at, (fit, table) in enumerate(zip(fits, tables)):
        shapes += _episode(fit, table[:, rows], colours, fit.take.fps, _LEFT + at * (width + _GAP), width)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (_save_svg if path.suffix.lower() == ".svg" else _save_picture)(path, shapes, height)
    except OSError as error:
        raise RobodataError(f"cannot write {path}: {error.strerror or error}") from None


def _shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else "..." + text[3 - letters :]


def _labels(low: float, high: float) -> list[str]:
    """The ends of an axis, with the digits that it takes to tell them apart."""
    for digits in range(3, 7):
        labels = [f"{v:.0f}" if 10 ** (digits - 1) <= abs(v) < 1e6 else f"{v:.{digits}g}" for v in (low, high)]
        if labels[0] != labels[1] or low == high:
            break
    return labels


def _episode(
    fit: Fit, table: np.ndarray, colours: Sequence[str], fps: float, left: float, width: float
) -> Iterator[_Shape]:
    frames, bottom = np.arange(fit.rows), _TOP + len(colours) * _ROW - 6
    pitch = (width - 12) / max(fit.rows - 1, 1)
    xs, kept = left + 6 + frames * pitch, left + 6 + fit.plan * pitch
    share = f"{len(fit.plan):,} of {fit.rows:,} frames ({len(fit.plan) / fit.rows:.0%})"
    yield _Text(left, _TOP - 38, f"episode {fit.take.ref.number}: {share}", 14)
    yield from (_Line(np.array([[x, _TOP - 22], [x, _TOP - 8]]), _KEPT, 1) for x in np.unique(kept.round(1)))
    radius = float(np.clip(width / len(kept) / 2, 1.3, 2.6))
    for row, (values, colour) in enumerate(zip(table.T, colours)):
        top, low, high = _TOP + row * _ROW, values.min(), values.max()
        ys = top + 7 + (_ROW - 20) * ((high - values) / (high - low) if high > low else np.full(fit.rows, 0.5))
        yield _Box((left, top, left + width, top + _ROW - 6), _PANEL)
        for label, y in dict(zip(_labels(low, high), (ys.max(), ys.min()))).items():
            yield _Text(left - 5, y, label, 10, _FAINT, "end")
        yield _Line(np.column_stack([xs, ys]), _TRACE)
        yield _Dots(np.column_stack([kept, np.interp(fit.plan, frames, ys)]), colour, radius)
    if fit.deviation:
        yield _Line(np.array([[xs[fit.frame], _TOP], [xs[fit.frame], bottom]]), _WORST, 1)
        yield _Text(left + width, _TOP - 38, f"largest distance {fit.deviation:.3g}", 12, _WORST, "end")
    seconds = max(fit.rows - 1, 1) / fps
    unit = 10.0 ** math.floor(math.log10(seconds / 8))
    step = next(unit * factor for factor in (1, 2, 5, 10) if seconds / (unit * factor) <= 10)
    for tick in np.arange(0, seconds + step / 1000, step):
        x = left + 6 + tick * fps * pitch
        yield _Line(np.array([[x, bottom], [x, bottom + 5]]), _FAINT, 1)
        yield _Text(x, bottom + 16, f"{tick:g}", 11, _FAINT, "middle")
    yield _Text(left + width / 2, bottom + 38, "seconds in the source", 12, _FAINT, "middle")


def _save_picture(path: Path, shapes: Sequence[_Shape], height: int) -> None:
    from PIL import Image, ImageDraw, ImageFont

    zoom = _OVERSAMPLING
    image = Image.new("RGB", (_WIDTH * zoom, height * zoom), "white")
    canvas = ImageDraw.Draw(image)
    fonts = {size: ImageFont.load_default(size * zoom) for size in {s.size for s in shapes if isinstance(s, _Text)}}
    for shape in shapes:
        if isinstance(shape, _Text):
            anchor = {"start": "lm", "middle": "mm", "end": "rm"}[shape.anchor]
            text = " ".join(shape.text.split())
            canvas.text((shape.x * zoom, shape.y * zoom), text, shape.colour, fonts[shape.size], anchor)
        elif isinstance(shape, _Box):
            canvas.rectangle([corner * zoom for corner in shape.corners], shape.colour)
        elif isinstance(shape, _Line):
            canvas.line((shape.points * zoom).ravel().tolist(), shape.colour, round(shape.width * zoom))
        else:
            for box in (np.hstack([shape.points - shape.radius, shape.points + shape.radius]) * zoom).tolist():
                canvas.ellipse(box, shape.colour)
    image.reduce(zoom // _SCALE).save(path)


def _save_svg(path: Path, shapes: Sequence[_Shape], height: int) -> None:
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for shape in shapes:
        if isinstance(shape, _Text):
            text = escape("".join(letter for letter in shape.text if letter.isprintable()))
            lines.append(
                f'<text x="{shape.x:.1f}" y="{shape.y + 0.35 * shape.size:.1f}" font-size="{shape.size}" '
                f'text-anchor="{shape.anchor}" fill="{shape.colour}">{text}</text>'
            )
        elif isinstance(shape, _Box):
            left, top, right, bottom = shape.corners
            lines.append(f'<path d="M{left:.1f} {top}H{right:.1f}V{bottom}H{left:.1f}z" fill="{shape.colour}"/>')
        else:
            places = [f"{x:.1f} {y:.1f}" for x, y in shape.points.tolist()]
            if isinstance(shape, _Line):
                route, width = "M" + " ".join(places), shape.width
            else:  # a stroke of no length with round ends is a dot
                route, width = "".join(f"M{place}h0" for place in places), 2 * shape.radius
            stroke = f'stroke="{shape.colour}" stroke-width="{width:.2g}" stroke-linecap="round"'
            lines.append(f'<path d="{route}" fill="none" {stroke}/>')
    path.write_text("\n".join([*lines, "</svg>\n"]), encoding="utf-8")
