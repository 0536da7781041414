"""The format tables, one module for each schema. Read them through `tflparse.formats.schema`."""
