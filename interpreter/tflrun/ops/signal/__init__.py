"""Audio front ends: transforms, filter banks and stream buffers."""
