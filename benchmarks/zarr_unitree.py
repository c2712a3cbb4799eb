"""Zarr replay buffers and Unitree recordings against a bare loop that decodes and encodes the same images.

Each source is also converted at a tenth of its size, to show that a worker's memory does not grow with it.
"""

import io
import json
import shutil
import sys
import zipfile
from fractions import Fraction

import harness
import imagecodecs
import numcodecs
import numpy as np
from PIL import Image

from robodata.video.encode import Encoding

CHUNK_ROWS = 13  # as Diffusion Policy chooses for images of 224x224, to give chunks of 2 MB
BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)


def rows_of(images, episodes, length):
    return np.concatenate([harness.played(images, 47 * episode, length) for episode in range(episodes)])


def array_files(name, shape, dtype, rows, compressor, chunks):
    """Yield the names and bytes of the files of a Zarr v2 array."""
    meta = {"zarr_format": 2, "shape": shape, "chunks": (rows, *shape[1:]), "dtype": np.dtype(dtype).str}
    meta |= {"compressor": compressor, "filters": None, "fill_value": 0, "order": "C"}
    yield f"{name}/.zarray", json.dumps(meta).encode()
    for number, data in enumerate(chunks):
        yield f"{name}/{number}{'.0' * (len(shape) - 1)}", data


def buffer_files(episodes, length):
    """Yield all files of a replay buffer but those of its images."""
    motion = np.random.default_rng(0).normal(size=(episodes * length, 7)).astype(np.float32)
    ends = length * np.arange(1, episodes + 1)
    yield from ((f"{group}.zgroup", b'{"zarr_format": 2}') for group in ("", "data/", "meta/"))
    for name, values in {"data/state": motion, "data/action": motion, "meta/episode_ends": ends}.items():
        yield from array_files(name, values.shape, values.dtype, len(values), None, [values.tobytes()])


def write_blosc(path, images, episodes, length):
    rows = rows_of(images, episodes, length)
    chunks = (BLOSC.encode(images[np.resize(rows[at:], CHUNK_ROWS)]) for at in range(0, len(rows), CHUNK_ROWS))
    files = array_files("data/img", (len(rows), *images.shape[1:]), np.uint8, CHUNK_ROWS, BLOSC.get_config(), chunks)
    for group in (buffer_files(episodes, length), files):
        for name, data in group:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)


def write_jpeg_xl(path, images, episodes, length):
    rows = rows_of(images, episodes, length)
    encoded = {row: imagecodecs.jpegxl_encode(images[row], level=99, effort=3) for row in set(rows)}
    codec, chunks = {"id": "imagecodecs_jpegxl"}, map(encoded.get, rows)
    files = array_files("data/img", (len(rows), *images.shape[1:]), np.uint8, 1, codec, chunks)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (*buffer_files(episodes, length), *files):
            archive.writestr(name, data)


def write_unitree(path, images, episodes, length):
    rows, random = rows_of(images, episodes, length), np.random.default_rng(0)
    encoded = {row: io.BytesIO() for row in set(rows)}
    for row, file in encoded.items():
        Image.fromarray(images[row]).save(file, "JPEG", quality=95)
    info = {"image": {"width": 640, "height": 480, "fps": 30}, "audio": {}}
    for episode, own in enumerate(rows.reshape(episodes, length)):
        folder, frames = path / f"episode_{episode:04}", []
        (folder / "colors").mkdir(parents=True)
        for frame, row in enumerate(own):
            name = f"colors/{frame:06}_color_0.jpg"
            (folder / name).write_bytes(encoded[row].getvalue())
            limbs = ("left_arm", "right_arm", "left_ee", "right_ee")
            parts = {limb: {"qpos": random.normal(size=7).tolist(), "qvel": [], "torque": []} for limb in limbs}
            frames.append({"idx": frame, "colors": {"color_0": name}, "states": parts, "actions": parts})
        (folder / "data.json").write_text(json.dumps({"info": info, "text": {"goal": "t"}, "data": frames}, indent=4))


# By name: the writer, the source's name, the size of its images, and its frames an episode as a share of --frames.
SOURCES = {
    "blosc": (write_blosc, "buffer.zarr", (224, 224), 3),
    "jpeg-xl": (write_jpeg_xl, "dataset.zarr.zip", (224, 224), 1),
    "unitree": (write_unitree, "task", (640, 480), 1),
}


def compare(kind, folder, options):
    write, name, size, share = SOURCES[kind]
    images, length = harness.footage(options.footage, size, 200), share * options.frames
    small, source, out = folder / "small" / name, folder / name, folder / "out"
    small.parent.mkdir()
    write(small, images, max(options.episodes // 10, 1), length)
    write(source, images, options.episodes, length)
    print(f"{kind}: {options.episodes} episodes x {length} frames of {size[0]}x{size[1]}, to AV1")

    def run(title, *command):
        return harness.show(title, harness.measure(command, out, options.repeat)), harness.encoded_frames(out)

    flags = ("-o", out, "--workers", 2, "--src-fps", 30, "--task", "t")
    encoding = Encoding.choose("av1", size, Fraction(30))
    loop = (
        harness.BASELINES / "zarr_unitree_bare.py",
        kind,
        source,
        out,
        encoding.encoder,
        json.dumps(encoding.options()),
    )
    bare, bare_frames = run("bare decode and encode loop", sys.executable, *loop)
    ours, frames = run("robodata convert", *harness.ROBODATA, "convert", source, *flags)
    tenth, _ = run("the same on a tenth of the episodes", *harness.ROBODATA, "convert", small, *flags)
    if not frames == bare_frames == options.episodes * length:
        sys.exit("another number of images was written, so the times are not comparable")
    harness.ratio("time against the bare loop", ours.seconds / bare.seconds, at_most=1.25)
    harness.ratio("CPU time against the bare loop", ours.cpu_seconds / bare.cpu_seconds)
    harness.ratio("largest worker on a tenth", tenth.child_mb, unit=" MB")
    harness.ratio("largest worker", ours.child_mb, at_most=400, unit=" MB")


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--frames", type=int, default=150, help="an episode; the Blosc buffer has three times this")
    parser.add_argument("--only", choices=SOURCES)
    options = parser.parse_args()
    with harness.workspace() as folder:
        for kind in [options.only] if options.only else SOURCES:
            (folder / kind).mkdir()
            compare(kind, folder / kind, options)
            shutil.rmtree(folder / kind)


if __name__ == "__main__":
    main()
