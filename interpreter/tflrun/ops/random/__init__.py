"""Random numbers. A seed gives the same stream as in LiteRT."""
