"""Encodes every picture of a robomimic file with one AV1 encoder, on one thread, at robodata's default settings."""

import sys
from pathlib import Path

import av
import h5py
from av.video.reformatter import VideoReformatter

source, out = map(Path, sys.argv[1:])
out.mkdir()
reformatter = VideoReformatter()
one_thread = {"threads": 1} if "threads" in (VideoReformatter.reformat.__doc__ or "") else {}
with h5py.File(source) as file, av.open(str(out / "all.mp4"), "w") as container:
    stream = container.add_stream("libsvtav1", 20, {"crf": "30", "preset": "12", "g": "2", "svtav1-params": "lp=1"})
    stream.width, stream.height, stream.pix_fmt = 84, 84, "yuv420p"
    for demo in file["data"].values():
        for key in ("agentview_image", "robot0_eye_in_hand_image"):
            for picture in demo["obs"][key][()]:
                frame = av.VideoFrame.from_numpy_buffer(picture, format="rgb24")
                container.mux(stream.encode(reformatter.reformat(frame, format="yuv420p", **one_thread)))
    container.mux(stream.encode(None))
