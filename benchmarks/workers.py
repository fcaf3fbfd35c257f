"""Each contender has a process of its own, which reads requests as lines of JSON and answers in a file."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.harness import log, parser_for
from brmspy.posterior.convergence import convergence

HERE = Path(__file__).resolve().parent
# Coefficients, SDs, correlations and family parameters, as brms and its Stan programs name them.
PARAMETERS = (
    r"^(b|bs|bsp|bcs|sd|sds|sdgp|lscale|sdcar|rhocar|cor|cortime|rescor|ar|ma|cosy|meanme|sdme|delta|theta|sbhaz"
    r"|sigma|shape|ndt|nu|beta|zi|hu|phi|kappa|bias|df)\d?($|[_.\[])"
)
PATIENCE = 900


def parser_with_workers(description):
    parser = parser_for(description)
    parser.add_argument("shared", type=lambda text: Path(text).absolute(), help="holds data/ and reference/")
    parser.add_argument("--rscript", default="Rscript", help="the command, which may have several words")
    parser.add_argument("--cmdstan", default=os.environ.get("CMDSTAN"), help="CmdStan's folder")
    parser.add_argument("--bambi", default=sys.executable, help="a Python that has bambi and nutpie")
    parser.add_argument("--iter", type=int, help="iterations a chain in every fit, for a quick trial")
    return parser


class Worker:
    """Starts at its first request, and again after a time limit or a crash."""

    def __init__(self, contender, options):
        self.contender, self.options, self.process, self.warmed = contender, options, None, (None, None)

    def __enter__(self):
        self.scratch = TemporaryDirectory()
        return self

    def __exit__(self, *_):
        self.stop()
        self.scratch.cleanup()

    def start(self):
        options = self.options
        python = options.bambi if self.contender == "bambi" else sys.executable
        command = [python, "-m", "benchmarks.contenders", self.contender]
        if self.contender == "brms":
            command = [*shlex.split(options.rscript), str(HERE / "brms.R")]
        environment = os.environ | {"TMPDIR": self.scratch.name}
        environment |= {"CMDSTAN": options.cmdstan} if options.cmdstan else {}
        with (options.work / "workers.log").open("a") as output:
            streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "text": True}
            self.process = psutil.Popen(
                command, cwd=HERE.parent, env=environment, start_new_session=True, **streams
            )
        if self.contender == "brms":
            self.precompile_header()

    def precompile_header(self):
        """Conda's CmdStan has its precompiled header switched off, so brms gets a copy with it on."""
        copy = self.options.work / "cmdstan"
        if not (copy / "ready").exists():
            log("Precompiling CmdStan's header for brms")
            shutil.rmtree(copy, ignore_errors=True)
            shutil.copytree(self.options.cmdstan, copy)
            with (copy / "make" / "local").open("a") as file:
                file.write("\nPRECOMPILED_HEADERS=true\n")
            self.ask("setup")
            (copy / "ready").touch()

    def stop(self):
        if self.process:
            with suppress(psutil.Error):
                for child in self.process.children(
                    recursive=True
                ):  # R starts chains in sessions of their own.
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.process, self.warmed = None, (None, None)

    def megabytes(self):
        total = 0
        with suppress(psutil.Error):
            for process in (self.process, *self.process.children(recursive=True)):
                total += process.memory_info().rss
        return total / 1e6

    def ask(self, task, limit=PATIENCE, **request):
        if not self.process or self.process.poll() is not None:
            self.stop()
            self.start()
        reply = Path(self.scratch.name, "reply.json")
        reply.unlink(missing_ok=True)
        request |= {"task": task, "work": str(self.options.work), "reply": str(reply)}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        deadline, peak = time.monotonic() + limit, 0
        while not reply.exists():
            if (has_died := self.process.poll() is not None) or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError("The worker died; see workers.log") if has_died else TimeoutError(limit)
            time.sleep(0.1)
            peak = max(peak, self.megabytes())
        answer = json.loads(reply.read_text())
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer | {"megabytes": peak}

    def warm(self, case):
        """One small call of this model, which also compiles it. Gives the seconds of its first compile."""
        if self.warmed[0] != case:
            self.warmed = case, self.ask("warm", case=case).get("compile")
        return {} if self.warmed[1] is None else {"compile": self.warmed[1]}

    def fit(self, case, seed, iterations=None, limit=PATIENCE):
        """Time a whole call, and judge its draws with the estimator that every contender shares."""
        compiled, draws = self.warm(case), Path(self.scratch.name, "draws")
        request = {"case": case, "seed": seed, "iter": iterations, "pattern": PARAMETERS, "draws": str(draws)}
        row = self.ask("fit", limit, **request)
        series = np.fromfile(draws).reshape(row.pop("shape"))
        measures = convergence(series)
        bulk, tail = (float(np.nanmin(each)) for each in (measures.ess_bulk, measures.ess_tail))
        row |= {"bulk": bulk, "tail": tail, "rate": bulk / row["seconds"], "parameters": len(series)}
        return row | compiled | ({"iter": iterations} if iterations else {})


def run_seeds(results, key, fit, seeds, long_run):
    """`fit(seed)` for each seed; but only for the first if that fails, is cut short or takes long."""
    for seed in range(1, seeds + 1):
        row = results.measure((*key, seed), fit, seed)
        if seed == 1 and (row.get("seconds", np.inf) > long_run or "limit" in row):
            break
