"""Turns batches of pictures into what `video.bin` holds. torch is imported only for an encoder that needs it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from robodata.errors import DataError, RobodataError, UsageError, require
from robodata.options import Export
from robodata.writers.exports import first_line

_DOWNLOADS = {
    "magvit": "hf download 1x-technologies/worldmodel magvit2.ckpt --repo-type dataset --local-dir .",
    "temporalvae": 'hf download stabilityai/stable-video-diffusion-img2vid --include "vae/*" --local-dir svd',
}
_BATCH_PIXELS = {"cpu": 2 * 256 * 256, "gpu": 16 * 256 * 256}


@dataclass(frozen=True)
class Frame:
    """What one picture becomes."""

    dtype: str
    height: int
    width: int
    shape: tuple[int, ...]
    latent_channels: int | None = None
    vocab_size: int | None = None

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Encoder(Protocol):
    @property
    def precision(self) -> str:
        """The number type in which it computes."""
        ...

    def frame(self, width: int, height: int) -> Frame: ...

    def batch(self, width: int, height: int) -> int:
        """How many pictures to encode at once."""
        ...

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Encode (N, H, W, 3) uint8 RGB."""
        ...


@dataclass(frozen=True)
class Raw:
    precision: str = "uint8"

    def frame(self, width: int, height: int) -> Frame:
        return Frame("uint8", height, width, (height, width, 3))

    def batch(self, width: int, height: int) -> int:
        return 1

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        return pictures


@dataclass(frozen=True)
class Learned:
    """A model that a worker loads when it first needs it, and then keeps."""

    kind: str
    files: tuple[Path, ...]  # that its weights are read from
    weights: Path
    device: str
    quantize: bool
    channels: int
    reduction: int

    @property
    def precision(self) -> str:
        return "bfloat16" if self.device.startswith("cuda") else "float32"  # the first is HMA's

    def frame(self, width: int, height: int) -> Frame:
        is_magvit = self.kind == "magvit"
        rounded = math.ceil if is_magvit else math.floor  # they pad their strided convolutions differently
        rows, columns = rounded(height / self.reduction), rounded(width / self.reduction)
        vocabulary = 2**self.channels if is_magvit else None
        if self.quantize:
            return Frame("uint32", rows, columns, (rows, columns), None, vocabulary)
        return Frame("float16", rows, columns, (self.channels, rows, columns), self.channels, vocabulary)

    def batch(self, width: int, height: int) -> int:
        return max(1, _BATCH_PIXELS["cpu" if self.device == "cpu" else "gpu"] // (width * height))

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        import torch

        try:
            model = _on_device(self, tuple(file.stat().st_mtime_ns for file in self.files))
            with torch.inference_mode():
                values = torch.from_numpy(pictures).to(self.device).permute(0, 3, 1, 2).float() / 255 * 2 - 1
                latents = model(values.to(getattr(torch, self.precision))).float().cpu().numpy()
        except torch.OutOfMemoryError:
            remedy = "Free it, or pass --workers 1 or another --device"
            raise RobodataError(f"{self.device} has too little memory left for {self.kind}. {remedy}") from None
        if not (np.abs(latents) <= np.finfo(np.float16).max).all():
            raise RobodataError(f"{self.weights}: the encoder gives NaN or huge values, so these weights are unusable")
        if not self.quantize:
            return latents.astype(np.float16)
        bits = np.arange(self.channels, dtype=np.uint32)[:, None, None]
        return ((latents > 0).astype(np.uint32) << bits).sum(axis=1, dtype=np.uint32)


def choose_encoder(export: Export, runs_here: bool) -> Encoder:
    """The encoder that the options ask for, once its extra, weights and device have been found in order."""
    kind = export.encoder
    if kind == "raw":
        if export.weights or export.device:
            raise UsageError("--encoder raw uses no model, so --weights and --device do not apply")
        return Raw()
    if not export.weights:
        raise UsageError(
            f"--encoder {kind} needs --weights PATH. To download them: {_DOWNLOADS[kind]}\n"
            "Or pass --encoder raw to write pixels."
        )
    weights = Path(export.weights).absolute()
    if not weights.exists():
        raise DataError.at(export.weights, "no such file or folder", _remedy(kind))
    torch = require("torch", "tokens", f"--encoder {kind}")
    device = _device(export.device or ("cuda" if torch.cuda.is_available() else "cpu"), runs_here)
    model = _load(kind, weights)
    if kind == "magvit":
        from robodata.writers.tokens.magvit import CHANNELS, REDUCTION

        return Learned(kind, (weights,), weights, device, not export.no_quantize, CHANNELS, REDUCTION)
    from robodata.writers.tokens.vae import model_folder

    files = tuple(sorted(file for file in model_folder(weights).iterdir() if file.suffix in (".json", ".safetensors")))
    return Learned(kind, files, weights, device, False, model.channels, model.reduction)


def _remedy(kind: str) -> str:
    return f"pass --weights with what this downloads: {_DOWNLOADS[kind]}"


def _load(kind: str, weights: Path) -> Any:
    from robodata.writers.tokens import magvit, vae

    return (magvit if kind == "magvit" else vae).load(weights, _remedy(kind))


def _device(name: str, must_work: bool) -> str:
    import torch

    try:
        device = torch.device(name)
        if must_work:
            torch.zeros(1, device=device).cpu()
    except Exception as error:  # each backend that is absent fails in its own way
        raise UsageError(f"--device {name} cannot be used ({first_line(error)}); --device cpu always can") from None
    return "cpu" if device.type == "cpu" else str(device)


@functools.lru_cache(maxsize=1)
def _on_device(encoder: Learned, _modified: tuple[int, ...]) -> Any:
    import torch

    device = _device(encoder.device, must_work=True)
    return _load(encoder.kind, encoder.weights).to(device, getattr(torch, encoder.precision)).eval()
