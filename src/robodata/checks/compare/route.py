"""Repeats with Pillow what the recorded runs did to a camera's images. It shares no code with `transforms/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from robodata.checks.compare.expected import source_name
from robodata.checks.compare.lineage import Hop
from robodata.options import Change

Size = tuple[int, int]  # width and height
Stage = Mapping[str, Any]  # a recorded operation, or one that stands for --color, --orient or --size

_ORIENT: dict[str, Stage] = {
    "flip": {"name": "flip", "direction": "vertical"},
    "rotate": {"name": "rotate", "degrees": 180},
}
_FLIPS = {"vertical": Image.Transpose.FLIP_TOP_BOTTOM, "horizontal": Image.Transpose.FLIP_LEFT_RIGHT}


@dataclass(frozen=True)
class Route:
    """What was done to a camera's images on their way from the source, the earliest first."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, key: str, hops: Sequence[Hop]) -> Route:
        stages: list[Stage] = []
        for at, hop in enumerate(hops):
            own: list[Stage] = []
            name = source_name(key, hops[:at])
            name = hop.link.source["source_keys"].get(name, name)
            for step in reversed(hop.link.source.get("transforms", ())):
                if step["kind"] == "camera" and step["key"] == name:
                    own, name = [*step["operations"], *own], step["from"]
            if size := Change(size=hop.link.options["change"]["size"]).dimensions:
                own.append({"name": "resize", "size": size})
            # The first run's --color and --orient are applied when its source is opened.
            stages = [*(_described(hop) if at < len(hops) - 1 else []), *own, *stages]
        return cls(tuple(stages))

    @property
    def scales(self) -> bool:
        return any(stage["name"] in ("resize", "letterbox") for stage in self.stages)

    def apply(self, image: Image.Image) -> Image.Image:
        """Colour is left unscaled at the end of the route, since it is scaled for the comparison anyway."""
        stages = list(self.stages)
        while image.mode != "F" and stages and stages[-1]["name"] == "resize":
            stages.pop()
        for stage in stages:
            image = _changed(image, stage)
        return image

    def least_size(self, size: Size) -> Size:
        """How many pixels of detail are left across the result, given the size of the source's images."""
        now = detail = np.array(size, float)
        for stage in self.stages:
            if stage["name"] == "crop":
                now, detail = np.array(stage["box"][2:]), detail * stage["box"][2:] / now
            elif stage["name"] == "rotate" and stage["degrees"] != 180:
                now, detail = now[::-1], detail[::-1]
            elif stage["name"] in ("resize", "letterbox"):
                new = np.array(stage["size"])
                inner = new if stage["name"] == "resize" else now * (new / now).min()
                now, detail = new, np.minimum(detail, inner) * new / inner
        return max(1, round(detail[0])), max(1, round(detail[1]))


def _described(hop: Hop) -> list[Stage]:
    describe = hop.link.options["describe"]
    stages: list[Stage] = [{"name": "swap"}] if describe["color"] == "bgr" else []
    return [*stages, _ORIENT[describe["orient"]]] if describe["orient"] in _ORIENT else stages


def _changed(image: Image.Image, stage: Stage) -> Image.Image:
    match stage["name"]:
        case "swap":
            return Image.merge("RGB", image.split()[::-1]) if image.mode == "RGB" else image
        case "flip":
            return image.transpose(_FLIPS[stage["direction"]])
        case "rotate":
            return image.rotate(-stage["degrees"], expand=True)
        case "crop":
            left, top, width, height = stage["box"]
            return image.crop((left, top, left + width, top + height))
        case "resize":
            return _scaled(image, tuple(stage["size"]))
        case "letterbox":
            width, height = stage["size"]
            is_wider = image.width * height >= image.height * width
            inner_width = width if is_wider else max(1, height * image.width // image.height)
            inner_height = max(1, width * image.height // image.width) if is_wider else height
            scaled, canvas = _scaled(image, (inner_width, inner_height)), Image.new(image.mode, (width, height))
            canvas.paste(scaled, ((width - scaled.width) // 2, (height - scaled.height) // 2))
            return canvas
    raise ValueError(f"the operation {stage['name']} is unknown")


def _scaled(image: Image.Image, size: Size) -> Image.Image:
    """Depth is scaled by picking pixels."""
    if image.mode != "F":
        return image.resize(size, Image.Resampling.HAMMING if size[0] < image.width else Image.Resampling.BICUBIC)
    depths = np.asarray(image)
    centres = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(depths.shape, size[::-1]))
    return Image.fromarray(depths[np.ix_(*centres)])
