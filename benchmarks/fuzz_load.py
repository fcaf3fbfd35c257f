"""Damage a saved fit in many ways, and check what `load` makes of each: `python benchmarks/fuzz_load.py`.

Damaged bytes must give a BrmspyError or the very same fit. An edit that comes with new checksums may load
as another fit, but it must never raise anything else, or hang.
Exits with 1 if any case breaks these rules.
"""

from __future__ import annotations

import argparse
import io
import json
import random
import signal
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import brmspy as bp
from brmspy.storage import digest
from brmspy.storage.archive import checksum
from brmspy.storage.registry import BY_TAG

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**18,
    0.5,
    "",
    "../x",
    [],
    [[]],
    {},
    {"array": 0},
    {"same": 0},
    {"float": "nan"},
]


CODE = "real own_lpdf(real y, real mu, real sigma) { return normal_lpdf(y | mu, sigma); }"
FORMULAS = [
    bp.bf("y ~ poly(x, 2) + (1 + x | g)"),
    bp.bf("y ~ gp(x, k = 3) + car(W, gr = g) + ar(gr = g)", "sigma ~ s(x, k = 3)"),
    bp.bf(
        "y ~ me(x, 0.3) + (1 | gr(g, cov = A))",
        family=bp.custom_family("own", ["mu", "sigma"], ["identity", "log"], code=CODE),
    ),
    bp.bf("y ~ 1", family=bp.mixture("gaussian", nmix=2), sigma2="sigma1"),
    bp.bf("y ~ a * exp(x / 9)", "a ~ 1 + (1 | mm(g, g))", nl=True),
]


def small_fit(formula: Any) -> bp.Fit:
    rng = np.random.default_rng(0)
    columns = {"y": rng.normal(size=24), "x": rng.normal(size=24), "g": np.resize(list("abcd"), 24)}
    data = pd.DataFrame(columns, index=pd.date_range("2024-01-01", periods=24, tz="Europe/Berlin"))
    near = pd.DataFrame(np.eye(4, k=1) + np.eye(4, k=-1), list("abcd"), list("abcd"))
    return bp.brm(
        formula,
        data,
        prior=bp.set_prior("normal(0, 1)", nlpar="a") if formula.parts[0].nonlinear else None,
        data2={"W": near, "A": near / 3 + np.eye(4)},
        chains=2,
        iter=110,
        warmup=100,
        seed=1,
        backend="embedded",
    )


def truncate(whole: bytes, rng: random.Random) -> bytes:
    return whole[: rng.randrange(len(whole))]


def flip(whole: bytes, rng: random.Random) -> bytes:
    damaged = bytearray(whole)
    for _ in range(rng.choice([1, 1, 2, 8])):
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
    return bytes(damaged)


def splice(whole: bytes, rng: random.Random) -> bytes:
    start, length = rng.randrange(len(whole)), rng.choice([1, 16, 512])
    return whole[:start] + rng.choice([b"", bytes(length), rng.randbytes(length)]) + whole[start + length :]


def edit_json(whole: bytes, rng: random.Random) -> bytes:
    members = unpack(whole)
    name = "header.json" if rng.random() < 0.1 else "content.json"
    tree = json.loads(members[name])
    places = list(slots(tree))
    parent, key = rng.choice(places)
    other_parent, other_key = rng.choice(places)
    moved = json.loads(json.dumps(other_parent[other_key]))
    parent[key] = rng.choice(sorted(BY_TAG)) if key == "type" else rng.choice([moved, rng.choice(ODD_VALUES)])
    if rng.random() < 0.2:
        del parent[key]
    return pack(members | {name: json.dumps(tree).encode()})


def inflate(whole: bytes, rng: random.Random) -> bytes:
    members = unpack(whole)
    tree = json.loads(members["content.json"])
    counts = [
        (node, key) for node, key in slots(tree) if type(node[key]) is int and key not in ("array", "same")
    ]
    node, key = rng.choice(counts)
    node[key] = rng.choice([10**8, 10**18])
    return pack(members | {"content.json": json.dumps(tree).encode()})


def edit_array(whole: bytes, rng: random.Random) -> bytes:
    members = unpack(whole)
    name, other = rng.sample([name for name in members if name.endswith(".npy")], 2)
    header = flip(members[name][:128], rng) + members[name][128:]
    return pack(members | {name: rng.choice([members[other], header, truncate(members[name], rng)])})


def slots(node: Any) -> Iterator[tuple[Any, Any]]:
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


def unpack(whole: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(whole)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(members: dict[str, bytes]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        header = json.loads(members.pop("header.json"))
        for name, content in members.items():
            archive.writestr(name, content)
        archive.writestr("header.json", json.dumps(header | {"checksum": checksum(archive)}))
    return stream.getvalue()


def interrupt(*_: Any) -> None:
    raise KeyboardInterrupt


def outcome(path: Path, original: str, may_differ: bool) -> str:
    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, 2)
    try:
        loaded = bp.load(path)
    except KeyboardInterrupt:
        return "FAULT: still loading after 2 CPU seconds"
    except bp.BrmspyError:
        return "refused"
    except Exception as error:
        return f"FAULT: {type(error).__name__}: {error!s:.80}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if may_differ:
        return "loaded"
    return "unchanged" if digest(loaded) == original else "FAULT: loaded as another fit"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    fits, counts = list(map(small_fit, FORMULAS)), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.brmspy"
        saved = [(fit.save(path).read_bytes(), digest(fit)) for fit in fits]
        for case in range(arguments.cases):
            rng = random.Random(f"{arguments.seed} {case}")
            whole, original = rng.choice(saved)
            damage = rng.choice([truncate, flip, splice, edit_json, edit_json, inflate, edit_array])
            path.write_bytes(damage(whole, rng))
            counts[damage.__name__, outcome(path, original, damage in (edit_json, inflate, edit_array))] += 1
    for (name, result), count in sorted(counts.items()):
        print(f"{name:<12}{count:>7}  {result}")
    return int(any(result.startswith("FAULT") for _, result in counts))


if __name__ == "__main__":
    raise SystemExit(main())
