"""Model files, binary and JSON, to the IR and back. The way in is `tflparse.parse` and `tflparse.save`."""
