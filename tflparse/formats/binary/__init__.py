"""FlatBuffers to a document (see `tflparse.formats.schema`), and back."""
