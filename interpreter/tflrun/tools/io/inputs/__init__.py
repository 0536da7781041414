"""Turns arrays, pictures, recordings, tables and raw files into a model's inputs."""
