"""Finds the data and the damage in chunked arrays, drops what is empty, and re-tiles the rest, without changing a bit.

The functions for datasets are in `chunkscan.xarray`, which is imported separately.
"""

from . import _native
from ._blocks import Blocks, repack, unpack
from ._native import DamageError
from ._questions import diff, read, scan, verify
from ._reports import ArrayReport, Profile, Report, ScanReport
from ._writing import concat, consolidate, export, plan, prune, rechunk

__version__: str = _native.VERSION

__all__ = [
    "ArrayReport",
    "Blocks",
    "DamageError",
    "Profile",
    "Report",
    "ScanReport",
    "concat",
    "consolidate",
    "diff",
    "export",
    "plan",
    "prune",
    "read",
    "rechunk",
    "repack",
    "scan",
    "unpack",
    "verify",
]
