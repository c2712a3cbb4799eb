"""The floor: decode a bag's JPEGs and encode them with lerobot's settings, in two processes, and nothing else."""

import multiprocessing
import sys
from pathlib import Path

import av
from mcap.data_stream import ReadDataStream
from mcap.reader import make_reader
from mcap.records import Chunk, MessageIndex
from mcap.stream_reader import get_chunk_data_stream

OPTIONS = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
ONE_THREAD = {"threads": 1} if "threads" in av.VideoFrame.reformat.__doc__ else {}


def jpegs(path):
    """Each camera's files, by the message index. Asking the library for the topics would parse every joint message."""
    with path.open("rb") as file:
        summary = make_reader(file).get_summary()
        found = {number: [] for number, channel in summary.channels.items() if channel.topic.endswith("compressed")}
        for chunk in summary.chunk_indexes:
            file.seek(chunk.chunk_start_offset + 9)
            stream, length = get_chunk_data_stream(Chunk.read(ReadDataStream(file)))
            data = stream.read(length)
            for number in found.keys() & chunk.message_index_offsets:
                file.seek(chunk.message_index_offsets[number] + 9)
                for _, at in MessageIndex.read(ReadDataStream(file)).records:
                    end = at + 9 + int.from_bytes(data[at + 1 : at + 9], "little")
                    found[number].append(data[data.index(b"\xff\xd8\xff", at + 43) : end])
        return found


def encode(path, output):
    for camera, files in jpegs(path).items():
        converter, decoder = av.video.reformatter.VideoReformatter(), av.CodecContext.create("mjpeg", "r")
        decoder.thread_count = 1
        with av.open(f"{output}/{path.stem}-{camera}.mp4", "w") as container:
            stream = container.add_stream("libsvtav1", rate=30, options=OPTIONS)
            context = stream.codec_context
            context.width, context.height, context.pix_fmt = 640, 480, "yuv420p"
            for number, data in enumerate(files):
                (image,) = decoder.decode(av.Packet(data))
                frame = converter.reformat(image, format="yuv420p", dst_color_range="MPEG", **ONE_THREAD)
                frame.pts, frame.pict_type = number, 0  # a JPEG is a keyframe, which the encoder would keep
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))


if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    output.mkdir()
    with multiprocessing.Pool(2) as pool:
        pool.starmap(encode, [(path, output) for path in source.glob("*.mcap")], chunksize=1)
