"""The custom operators of MediaPipe."""
