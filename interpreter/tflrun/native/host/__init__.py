"""What compiled code and its cache need from the operating system. posix.py documents each name."""

import sys

if sys.platform == "win32":
    from tflrun.native.host.windows import CodePages, cache_home, give_way_address, is_trusted
elif sys.platform == "darwin":
    from tflrun.native.host.macos import CodePages, cache_home
    from tflrun.native.host.posix import give_way_address, is_trusted
else:
    from tflrun.native.host.posix import CodePages, cache_home, give_way_address, is_trusted

__all__ = ["CodePages", "cache_home", "give_way_address", "is_trusted"]
