"""The format tables, for models and for their metadata. Read them through `tflparse.formats.schema`."""
