"""The floor: read pictures and encode them in two processes, and nothing else.

Arguments: source, output, FFmpeg's encoder, and its options as JSON.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import av
import h5py

ONE_THREAD = {"threads": 1} if "threads" in av.VideoFrame.reformat.__doc__ else {}


def encode(path, camera, output, encoder, options):
    converter = av.video.reformatter.VideoReformatter()
    with h5py.File(path) as file, av.open(f"{output}/{path.stem}-{camera}.mp4", "w") as container:
        pictures = file["cam_data"][camera]
        stream = container.add_stream(encoder, rate=30, options=json.loads(options))
        context = stream.codec_context
        context.thread_count = 1
        context.height, context.width, context.pix_fmt = *pictures.shape[1:3], "yuv420p"
        for picture in pictures:
            frame = av.VideoFrame.from_numpy_buffer(picture, format="bgr24")
            container.mux(stream.encode(converter.reformat(frame, format="yuv420p", **ONE_THREAD)))
        container.mux(stream.encode(None))


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:3])
    output.mkdir()
    cameras = ("human_camera", "robot_camera")
    jobs = [(path, camera, output, *sys.argv[3:]) for path in source.glob("*.hdf5") for camera in cameras]
    with multiprocessing.Pool(2) as pool:
        pool.starmap(encode, jobs, chunksize=1)
