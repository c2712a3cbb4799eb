"""Stamped videos in several kinds of stream, for the tests of decoding."""

import av

from support.stamps import stamp

_B_FRAMES = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
STREAMS = {
    "av1": ("libsvtav1", {"g": "7", "preset": "12"}),
    "h264 with B-frames": ("libx264", {"x264-params": _B_FRAMES}),
}


def write_video(path, episode, length, encoder, options, size=(64, 64), **settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, rate=30, options=options)
        for name, value in {"width": size[0], "height": size[1], "pix_fmt": "yuv420p", **settings}.items():
            setattr(stream.codec_context, name, value)
        for frame in range(length):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stamp(episode, frame, 0, size), "rgb24")))
        container.mux(stream.encode(None))
    return path
