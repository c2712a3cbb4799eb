"""Pictures and video: colour conversion, frame sources, encoding, and MP4 indexing and splicing."""
