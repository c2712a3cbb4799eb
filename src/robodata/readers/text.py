"""How readers read text files. The code is in `formats/`, since files that are also written need it too."""

from robodata.formats.text import read_text

__all__ = ["read_text"]
