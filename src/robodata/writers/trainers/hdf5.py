"""Writes one episode into an HDF5 file, for the ALOHA and robomimic outputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import h5py
import numpy as np

from robodata.episode import Episode, Source
from robodata.errors import DataError, Report
from robodata.formats.layout_file import Layout
from robodata.formats.trainers import TASK_KEY
from robodata.writers.trainers.arrays import Images, image_form

RAW_BYTES_A_PIXEL = 3


def write_episode(
    group: h5py.Group, episode: Episode, images: Images, layout: Layout, compress: bool, scalars: Collection[str] = ()
) -> None:
    """The keys in `scalars` get one value a frame, where other features of that shape get a vector of one."""
    for name, feature in layout.schema.features.items():
        key, values = layout.keys[name], episode.columns[name]
        if feature.numeric:
            group.create_dataset(key, data=values[:, 0] if key in scalars else values)
        else:
            _write_texts(group, key, values[:, 0], episode.where)
    _write_texts(group, TASK_KEY, episode.tasks, episode.where)
    for name in layout.schema.cameras:
        _write_images(group, layout.keys[name], images, name, compress)


def _write_texts(group: h5py.Group, key: str, texts: np.ndarray, where: str) -> None:
    # Of fixed length: texts of varying length lie in a heap, which copying a group has to rebuild text by text.
    encoded = np.array([text.encode(errors="backslashreplace") for text in texts.tolist()], bytes)
    if any("\0" in text for text in set(texts.tolist())):
        raise DataError.at(where, f"a text for {key} holds a zero byte, which HDF5 takes for its end")
    group.create_dataset(key, data=encoded.view(h5py.string_dtype("utf-8", encoded.itemsize)))


def _write_images(group: h5py.Group, key: str, images: Images, camera: str, compress: bool) -> None:
    """One chunk an image, since trainers read single frames at random."""
    import deflate

    shape, dtype = image_form(images.schema, camera)
    dataset = group.create_dataset(
        key, (images.episode.length, *shape), dtype, chunks=(1, *shape), compression="gzip" if compress else None
    )
    for row, image in enumerate(images.arrays(camera)):
        data = image.data.cast("B")
        dataset.id.write_direct_chunk((row, 0, 0, 0), deflate.zlib_compress(data, 1) if compress else data)


def note_size(sources: Sequence[Source], layout: Layout, report: Report) -> None:
    """Say how large uncompressed images will be, if that may be a surprise."""
    pixels = sum(camera.width * camera.height for camera in layout.schema.cameras.values())
    total = RAW_BYTES_A_PIXEL * pixels * sum(ref.length for source in sources for ref in source.episodes)
    if total >= 1e9:
        report.notice(
            f"images are stored uncompressed, about {math.ceil(total / 1e9):,} GB; "
            "--size WxH or --to-option compress=true makes that less"
        )
