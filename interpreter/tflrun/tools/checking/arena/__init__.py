"""The size of TFLite Micro's arena."""
