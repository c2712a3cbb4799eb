"""The floor: decode each episode's images and encode them in two processes, and nothing else.

Arguments: the kind of source, the source, the output, FFmpeg's encoder, and its options as JSON.
"""

import functools
import itertools
import json
import multiprocessing
import sys
import zipfile
from pathlib import Path

import av
import numpy as np

ONE_THREAD = {"threads": 1} if "threads" in av.VideoFrame.reformat.__doc__ else {}
KIND, SOURCE, OUTPUT = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])


@functools.cache
def archive():
    return zipfile.ZipFile(SOURCE)


def blosc_frames(start, stop):
    import numcodecs

    numcodecs.blosc.use_threads = False
    shape = json.loads((SOURCE / "data/img/.zarray").read_text())["chunks"]
    for first in range(start - start % shape[0], stop, shape[0]):
        data = numcodecs.Blosc().decode((SOURCE / f"data/img/{first // shape[0]}.0.0.0").read_bytes())
        for image in np.frombuffer(data, np.uint8).reshape(shape)[max(start - first, 0) : stop - first]:
            yield av.VideoFrame.from_numpy_buffer(image, format="rgb24")


def jpeg_xl_frames(start, stop):
    import imagecodecs

    for row in range(start, stop):
        image = imagecodecs.jpegxl_decode(archive().read(f"data/img/{row}.0.0.0"), numthreads=1)
        yield av.VideoFrame.from_numpy_buffer(image, format="rgb24")


def unitree_frames(folder):
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.thread_count = 1
    for frame in json.loads((folder / "data.json").read_text())["data"]:
        yield from decoder.decode(av.Packet((folder / frame["colors"]["color_0"]).read_bytes()))


def encode(number, episode):
    frames = {"blosc": blosc_frames, "jpeg-xl": jpeg_xl_frames, "unitree": unitree_frames}[KIND](*episode)
    first, converter = next(frames), av.video.reformatter.VideoReformatter()
    with av.open(f"{OUTPUT}/{number}.mp4", "w") as container:
        stream = container.add_stream(sys.argv[4], rate=30, options=json.loads(sys.argv[5]))
        context = stream.codec_context
        context.thread_count, context.pix_fmt = 1, "yuv420p"
        context.width, context.height = first.width, first.height
        for frame in itertools.chain([first], frames):
            frame = converter.reformat(frame, format="yuv420p", **ONE_THREAD)
            frame.pict_type = av.video.frame.PictureType.NONE  # a decoded JPEG would force a keyframe
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def episodes():
    if KIND == "unitree":
        return [(folder,) for folder in sorted(SOURCE.iterdir())]
    ends = (SOURCE if SOURCE.is_dir() else zipfile.Path(SOURCE)) / "meta/episode_ends/0"
    return list(itertools.pairwise([0, *np.frombuffer(ends.read_bytes(), np.int64).tolist()]))


if __name__ == "__main__":
    OUTPUT.mkdir()
    with multiprocessing.Pool(2) as pool:
        pool.starmap(encode, enumerate(episodes()), chunksize=1)
