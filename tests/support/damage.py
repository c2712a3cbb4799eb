"""Plants faults in a LeRobot v3 dataset, with pyarrow and PyAV alone."""

import json
from pathlib import Path

import av
import pyarrow as pa
import pyarrow.parquet as pq

EPISODES = "meta/episodes/chunk-000/file-000.parquet"


def data_file(number):
    return f"data/chunk-000/file-{number:03d}.parquet"


def video_file(key, number=0):
    return f"videos/{key}/chunk-000/file-{number:03d}.mp4"


def edit_json(path, change):
    """`change` alters the parsed file in place."""
    data = json.loads(Path(path).read_text())
    change(data)
    Path(path).write_text(json.dumps(data))


def edit_table(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def edit_cells(path, key, rows, change):
    """Replace some cells of a column by `change(cell)`."""

    def edited(table):
        cells = table[key].to_pylist()
        for row in rows:
            cells[row] = change(cells[row])
        return table.set_column(table.column_names.index(key), key, pa.array(cells, table[key].type))

    edit_table(path, edited)


def cut(path, share):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: int(share * len(data))])


def exchange(first, second):
    first, second = Path(first), Path(second)
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)


def repaint(path, change, rate=30):
    """Encode a video again as H.264, with `change` applied to the list of its RGB pictures."""
    with av.open(str(path)) as container:
        pictures = change([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, options={"crf": "16", "g": "2", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture.copy(), format="rgb24")))
        container.mux(stream.encode())


def garble_packet(path, number):
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][number]
    with Path(path).open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * size)
