"""Puts streams that were recorded at their own times onto one grid of frames.

A reader describes each stream as a `Track`. While it lists a source, it calls `cover` for each recording, `grid_for`
once, and `Coverage.spans` for the episodes. In a worker, `Grid.episode` makes the frames. `Stream` and `synchronize`
are the short form, for plug-ins.
"""

from robodata.readers.streams.coverage import Coverage, Span, cover
from robodata.readers.streams.grid import Grid, Stream, grid_for, synchronize
from robodata.readers.streams.options import SyncOptions
from robodata.readers.streams.tracks import Track

__all__ = ["Coverage", "Grid", "Span", "Stream", "SyncOptions", "Track", "cover", "grid_for", "synchronize"]
