"""Fuzzing of load-then-invoke: by mutation of valid models, or guided by coverage with atheris.

    python fuzz/models.py mutate [--count N] [--start N] [--native SHARE] [--seeds FOLDER] [--work FOLDER]
    python fuzz/models.py guided [--seconds N] [--native SHARE] [--seeds FOLDER] [--work FOLDER]
    python fuzz/models.py replay FILE...

Any outcome but a result or a `TflError` is a finding, and so are integers on which the backends differ.
A model has 4 GiB of address space, and 20 seconds of CPU time for all its calls on one backend.
"""

import argparse
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(REPOSITORY))

ADDRESS_SPACE = 4 << 30
SECONDS = 20
TIGHT_SECONDS = 1  # under tight limits, more than this shows work that goes uncounted
DEADLOCK_SECONDS = 600
DEFAULT_LIMITS_SHARE = 0.02
OUTCOMES = ("refused", "failed", "ran", "compiled", "findings")


def load_seeds(arguments):
    from tests.support.model_target import Seeds

    return Seeds(REPOSITORY / "fixtures", *arguments.seeds)


def mutate(arguments):
    """A worker takes the cases in turn. If one kills it, the next worker starts after that case."""
    seeds, context = load_seeds(arguments), multiprocessing.get_context("fork")
    current, tally = context.RawValue("q", arguments.start), context.RawArray("q", len(OUTCOMES))
    while current.value < arguments.start + arguments.count:
        worker = context.Process(target=work, args=(arguments, seeds, current, tally), daemon=True)
        worker.start()
        worker.join()
        if worker.exitcode:
            data = seeds.mutant(random.Random(current.value))
            report(arguments.work, current.value, data, f"the worker ended with status {worker.exitcode}")
            tally[-1] += 1
            current.value += 1
    print(f"{arguments.count:,} models:", dict(zip(OUTCOMES, tally, strict=True)))
    return bool(tally[-1])


def work(arguments, seeds, current, tally):
    from tests.support.model_target import DEFAULT_LIMITS, TIGHT_LIMITS, exercise

    seen = Counter()
    while current.value < arguments.start + arguments.count:
        rng = random.Random(current.value)
        data = seeds.mutant(rng)
        is_tight, native = rng.random() > DEFAULT_LIMITS_SHARE, rng.random() < arguments.native
        # Neither signal has a handler, so they also end compiled code.
        signal.setitimer(signal.ITIMER_PROF, SECONDS * (1 + native))
        signal.alarm(DEADLOCK_SECONDS)
        started = time.process_time()
        try:
            outcome = exercise(data, TIGHT_LIMITS if is_tight else DEFAULT_LIMITS, native)
            tally[OUTCOMES.index(outcome)] += 1
            tally[OUTCOMES.index("compiled")] += native and outcome != "refused"
            if is_tight and (seconds := time.process_time() - started) > TIGHT_SECONDS * (1 + 4 * native):
                report(arguments.work, current.value, data, f"note: {seconds:.1f} s under tight limits")
        except Exception as error:
            tally[-1] += 1
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            kind = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            seen[kind] += 1
            if seen[kind] <= 3:
                report(arguments.work, current.value, data, f"{kind}: {str(error)[:200]!r}")
        current.value += 1
        if current.value % 10_000 == 0:
            print(f"at {current.value:,}:", dict(zip(OUTCOMES, tally, strict=True)), flush=True)


def report(folder, number, data, problem):
    path = folder / f"case-{number}"
    path.write_bytes(data)
    print(f"{path}: {problem}", flush=True)


def guided(arguments):
    import atheris

    with atheris.instrument_imports(include=["tflrun"]):
        from tflrun.prepare.registry import definitions

        definitions()
    import tflparse
    from tests.support.model_target import LONGEST_SEED, TIGHT_LIMITS, exercise
    from tests.support.mutations import mutated_model

    def mutator(data, longest, seed):
        rng = random.Random(seed)
        if rng.random() < 0.8:
            with suppress(tflparse.TflError):
                return mutated_model(rng, data)[:longest]
        return atheris.Mutate(data, longest)

    def target(data):
        exercise(data, TIGHT_LIMITS, random.Random(data).random() < arguments.native)

    inputs = arguments.work / "inputs"
    inputs.mkdir(exist_ok=True)
    for number, group in enumerate(load_seeds(arguments).groups):
        for position, seed in enumerate(group[:: len(group) // 4 + 1]):
            (inputs / f"seed-{number}-{position}").write_bytes(seed)
    flags = [f"-max_total_time={arguments.seconds}", f"-max_len={LONGEST_SEED}", f"-timeout={SECONDS}"]
    flags += [f"-artifact_prefix={arguments.work}/", "-print_final_stats=1", str(inputs)]
    atheris.Setup([sys.argv[0], *flags], target, custom_mutator=mutator)
    atheris.Fuzz()


def replay(arguments):
    from tests.support.model_target import exercise

    for path in arguments.files:
        print(f"{path}: {exercise(path.read_bytes(), native=True)}")


def main():
    modes = {mode.__name__: mode for mode in (mutate, guided, replay)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--start", type=int, default=0, help="the first case; a case's number seeds it")
    parser.add_argument("--native", type=float, default=0.1, help="the share of cases that is also compiled")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--seeds", type=Path, action="append", default=[], help="more models to start from")
    parser.add_argument("--work", type=Path, help="where findings and code are kept; by default a new folder")
    arguments = parser.parse_args()
    arguments.work = arguments.work or Path(tempfile.mkdtemp(prefix="tflrun-fuzz-"))
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ["TFLRUN_CACHE"] = str(arguments.work / "code")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    return modes[arguments.mode](arguments)


if __name__ == "__main__":
    sys.exit(main())
