"""Cameras, streams and video files. `factory` opens the one that a name identifies."""
