"""Sample recordings for `robodata demo` and the guides. All are drawn, so nothing is downloaded."""

from robodata.demo.h2r import draw_recording

__all__ = ["draw_recording"]
