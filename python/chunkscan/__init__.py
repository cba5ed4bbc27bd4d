"""Finds the data in chunked arrays (Zarr), drops what is empty, and re-tiles the rest, without changing a bit.

The functions for datasets are in `chunkscan.xarray`, which is imported separately.
"""

from . import _native
from ._blocks import Blocks, repack, unpack
from ._operations import consolidate, export, plan, prune, rechunk, scan
from ._reports import ArrayReport, Report, ScanReport

__version__: str = _native.VERSION

__all__ = [
    "ArrayReport",
    "Blocks",
    "Report",
    "ScanReport",
    "consolidate",
    "export",
    "plan",
    "prune",
    "rechunk",
    "repack",
    "scan",
    "unpack",
]
