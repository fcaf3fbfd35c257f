"""The scalars that users' columns and indexes hold."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from brmspy.errors import BrmspyError
from brmspy.storage.registry import Converter, register


def _as_text(kind: type, tag: str, write: Callable[[Any], str], read: Callable[[str], Any]) -> None:
    register(
        kind, Converter(tag, lambda value: {"text": write(value)}, lambda text: read(text), subclasses=True)
    )


def _by_attributes(kind: type, tag: str, *names: str) -> None:
    register(kind, Converter(tag, lambda value: {name: getattr(value, name) for name in names}, kind))


def _zone_fields(zone: Any) -> dict[str, Any]:
    # The standard library, pytz and dateutil each keep the name of a zone in another place.
    filename = getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or filename
    if name and not name.startswith("/"):
        return {"name": name, "pytz": hasattr(zone, "localize")}
    if (offset := zone.utcoffset(None)) is None:
        raise BrmspyError(
            f"The time zone {zone!r} has no name to save. Convert the times with tz_convert('UTC')."
        )
    return {"offset": offset}


def _zone(name: str | None = None, offset: dt.timedelta = dt.timedelta(0), pytz: bool = False) -> dt.tzinfo:
    if name is None:
        return dt.timezone(offset)
    # pandas 2 uses pytz, and holds that its zones differ from the standard library's.
    return import_module("pytz").timezone(name) if pytz and find_spec("pytz") else ZoneInfo(name)


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(utc) if zone is None else pd.Timestamp(utc).tz_localize("UTC").tz_convert(zone)


def _datetime_fields(value: dt.datetime) -> dict[str, Any]:
    if value.tzinfo is not None:
        # pytz tells the two halves of a repeated hour apart by their offsets, and not by `fold`.
        zone = _zone_fields(value.tzinfo)
        zone["pytz"] = False
        value = value.astimezone(_zone(**zone))
    return {"text": value.replace(tzinfo=None).isoformat(), "zone": value.tzinfo, "fold": value.fold}


def _datetime(text: str, zone: dt.tzinfo | None, fold: int) -> dt.datetime:
    return dt.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _period(ordinal: int, freq: str) -> Any:
    return pd.Period(ordinal=ordinal, freq=freq)


_as_text(bytes, "bytes", bytes.hex, bytes.fromhex)
_as_text(complex, "complex", repr, complex)
_as_text(Decimal, "decimal", str, Decimal)
_as_text(UUID, "uuid", str, UUID)
_as_text(PurePath, "path", str, Path)
_as_text(dt.date, "date", dt.date.isoformat, dt.date.fromisoformat)
_as_text(dt.time, "time", dt.time.isoformat, dt.time.fromisoformat)
_by_attributes(Fraction, "fraction", "numerator", "denominator")
_by_attributes(dt.timedelta, "duration", "days", "seconds", "microseconds")
_by_attributes(pd.Interval, "interval", "left", "right", "closed")
register(dt.tzinfo, Converter("time_zone", _zone_fields, _zone, subclasses=True))
register(dt.datetime, Converter("datetime", _datetime_fields, _datetime, subclasses=True))
register(type(pd.NA), Converter("na", lambda _: {}, lambda: pd.NA))
register(type(pd.NaT), Converter("nat", lambda _: {}, lambda: pd.NaT))
register(pd.Timestamp, Converter("timestamp", lambda time: {"utc": time.asm8, "zone": time.tz}, _timestamp))
register(
    pd.Timedelta, Converter("timedelta", lambda span: {"value": span.asm8}, lambda value: pd.Timedelta(value))
)
register(
    pd.Period, Converter("period", lambda span: {"ordinal": span.ordinal, "freq": span.freqstr}, _period)
)


def _numpy_fields(value: np.generic) -> dict[str, Any]:
    item = value.astype(np.int64).item() if value.dtype.kind in "mM" else value.item()
    # A long double has no Python equal.
    return {"dtype": value.dtype.str, "value": str(item) if isinstance(item, np.generic) else item}


def _numpy_scalar(dtype: str, value: Any) -> Any:
    kind = np.dtype(dtype)
    if kind.kind in "SU":
        return kind.type(value)
    if kind.kind not in "biufcmM":
        raise ValueError(f"{dtype} is not a type of scalar")
    return np.array(value, kind)[()]


_NUMPY_SCALAR = Converter("numpy_scalar", _numpy_fields, _numpy_scalar, subclasses=True)
for _kind in (np.generic, np.complex128, np.bytes_):
    register(_kind, _NUMPY_SCALAR)
