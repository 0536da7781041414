"""Windows 10 and later. docs/performance.md says how far this has been run."""

import ctypes
import msvcrt
import os
import sys
import weakref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from typing import Any

assert sys.platform == "win32"

_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_WRITE, _EXECUTE_READ = 0x04, 0x20
_THIS_PROCESS, _THIS_PROCESS_TOKEN = -1, -4
_TOKEN_USER = _OWNER_INFORMATION = 1
_SYSTEM_AND_ADMINISTRATORS = 22, 26  # in WELL_KNOWN_SID_TYPE
_ONE_SID = 128  # bytes that hold any security identifier, and a header
_SidBuffer = LPVOID * (_ONE_SID // ctypes.sizeof(LPVOID))

# Not `ctypes.windll`, whose prototypes all packages share.
_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))


def _checked(function: Any, result: Any, *arguments: Any) -> Any:
    """The function with its prototype, without which ctypes cuts addresses to 32 bits. Zero is a failure."""

    def check(value: Any, *_: object) -> Any:
        if not value:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function.restype, function.argtypes, function.errcheck = result, arguments, check
    return function


_allocate = _checked(_kernel.VirtualAlloc, LPVOID, LPVOID, ctypes.c_size_t, DWORD, DWORD)
_protect = _checked(_kernel.VirtualProtect, BOOL, LPVOID, ctypes.c_size_t, DWORD, LPVOID)
_free = _checked(_kernel.VirtualFree, BOOL, LPVOID, ctypes.c_size_t, DWORD)
_flush = _checked(_kernel.FlushInstructionCache, BOOL, HANDLE, LPVOID, ctypes.c_size_t)
_read_token = _checked(_security.GetTokenInformation, BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD, LPVOID)
_read_security = _checked(_security.GetKernelObjectSecurity, BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_find_owner = _checked(_security.GetSecurityDescriptorOwner, BOOL, LPVOID, LPVOID, LPVOID)


class CodePages:
    def __init__(self, code: bytes) -> None:
        # Not `mmap`: a view of a section can never gain a right that the section lacks.
        self.address: int = _allocate(None, len(code), _COMMIT_AND_RESERVE, _READ_WRITE)
        weakref.finalize(self, _free, self.address, 0, _RELEASE).atexit = False  # workers may still run
        ctypes.memmove(self.address, code, len(code))
        _protect(self.address, len(code), _EXECUTE_READ, ctypes.byref(DWORD()))
        _flush(_THIS_PROCESS, self.address, len(code))


def give_way_address() -> int:
    return ctypes.cast(_kernel.SwitchToThread, LPVOID).value or 0


def cache_home() -> str:
    return os.environ.get("LOCALAPPDATA") or r"~\AppData\Local"


def is_trusted(descriptor: int) -> bool:
    """`st_uid` is always zero here. What an elevated process makes belongs to the administrators."""
    token, security, owner, unused = _SidBuffer(), _SidBuffer(), LPVOID(), ctypes.byref(DWORD())
    _read_token(_THIS_PROCESS_TOKEN, _TOKEN_USER, token, _ONE_SID, unused)
    _read_security(msvcrt.get_osfhandle(descriptor), _OWNER_INFORMATION, security, _ONE_SID, unused)
    _find_owner(security, ctypes.byref(owner), unused)
    return bool(owner) and (
        _security.EqualSid(owner, LPVOID(token[0])) != 0
        or any(_security.IsWellKnownSid(owner, kind) for kind in _SYSTEM_AND_ADMINISTRATORS)
    )
