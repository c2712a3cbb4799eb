"""Pictures that say which episode, frame and camera they are, in a way that survives encoding and scaling."""

import numpy as np

COLOURS = [(200, 0, 0), (0, 200, 0), (0, 0, 200), (128, 128, 128)]


def stamp(episode, frame, camera=0, size=(64, 48)):
    """An RGB picture of (width, height): three rows of eight black or white bits above a row of `COLOURS`."""
    number = episode << 16 | frame << 2 | camera
    assert episode < 256 and frame < 1 << 14 and camera < 4
    cells = np.zeros((4, 8, 3), np.uint8)
    cells[:3] = np.where(number >> np.arange(24) & 1, 235, 20).reshape(3, 8, 1)
    cells[3] = np.repeat(COLOURS, 2, axis=0)
    return cells[np.arange(size[1])[:, None] * 4 // size[1], np.arange(size[0]) * 8 // size[0]]


def stamps(episode, length, camera=0, size=(64, 48)):
    return np.array([stamp(episode, frame, camera, size) for frame in range(length)], np.uint8).reshape(
        length, size[1], size[0], 3
    )


def cells(picture):
    """The (4, 8, 3) colours at the centres of a picture's cells."""
    height, width = picture.shape[:2]
    rows, columns = (2 * np.arange(4) + 1) * height // 8, (2 * np.arange(8) + 1) * width // 16
    return picture[rows[:, None], columns].astype(int)


def read_stamp(picture):
    """(episode, frame, camera) of an (H, W, 3) uint8 picture. Fails if it is upside down or in BGR."""
    found = cells(picture)
    assert np.abs(found[3] - np.repeat(COLOURS, 2, axis=0)).max() < 90, f"wrong colours: {found[3].tolist()}"
    number = int(((found[:3].mean(axis=2) > 128).reshape(-1) << np.arange(24)).sum())
    return number >> 16, number >> 2 & 0x3FFF, number & 3
