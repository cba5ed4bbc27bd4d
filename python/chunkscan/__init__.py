"""Finds the data and the damage in chunked arrays, drops what is empty, and re-tiles the rest, without changing a bit.

The functions for datasets are in `chunkscan.xarray`, which is imported separately.
"""

from . import _native
from ._batches import Epoch, batches
from ._blocks import Blocks, repack, unpack
from ._native import DamageError
from ._open import OpenArray
from ._open import open as open  # Not in `__all__`, where it would hide the builtin.
from ._questions import diff, fingerprint, read, scan, verify
from ._records import Arrays, Record, Report
from ._reports import (
    AppendReport,
    ArrayDiff,
    ArrayFingerprint,
    ArrayPlan,
    ArrayPruned,
    ArrayReport,
    ArrayVerified,
    ArrayWritten,
    Breach,
    ConsolidateReport,
    CoordinateRange,
    DamagedChunk,
    DiffReport,
    ExportReport,
    Failure,
    FingerprintReport,
    Histogram,
    Kept,
    Plan,
    PlanReport,
    Profile,
    PruneReport,
    Quantiles,
    RechunkReport,
    ReduceReport,
    ScanReport,
    ShapePlanReport,
    Skipped,
    Trial,
    VerifyReport,
    Work,
)
from ._writing import append, concat, consolidate, export, plan, prune, pyramid, rechunk, reduce

__version__: str = _native.VERSION

__all__ = [
    "AppendReport",
    "ArrayDiff",
    "ArrayFingerprint",
    "ArrayPlan",
    "ArrayPruned",
    "ArrayReport",
    "ArrayVerified",
    "ArrayWritten",
    "Arrays",
    "Blocks",
    "Breach",
    "ConsolidateReport",
    "CoordinateRange",
    "DamageError",
    "DamagedChunk",
    "DiffReport",
    "Epoch",
    "ExportReport",
    "Failure",
    "FingerprintReport",
    "Histogram",
    "Kept",
    "OpenArray",
    "Plan",
    "PlanReport",
    "Profile",
    "PruneReport",
    "Quantiles",
    "RechunkReport",
    "Record",
    "ReduceReport",
    "Report",
    "ScanReport",
    "ShapePlanReport",
    "Skipped",
    "Trial",
    "VerifyReport",
    "Work",
    "append",
    "batches",
    "concat",
    "consolidate",
    "diff",
    "export",
    "fingerprint",
    "plan",
    "prune",
    "pyramid",
    "read",
    "rechunk",
    "reduce",
    "repack",
    "scan",
    "unpack",
    "verify",
]
