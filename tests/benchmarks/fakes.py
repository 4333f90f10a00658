"""Stand-ins for the workers that need a GPU. Each writes what it does to a log that all share."""

import os
import time
from pathlib import Path

from camshaft.core.errors import Error

WRONG_BATCH, UNCAPTURABLE_BATCH, CRASHING_BATCH = 2, 3, 4


class Logged:
    def __init__(self, name, workspace):
        self.name, self.workspace = name, workspace

    def note(self, event):
        with (self.workspace.models / "events").open("a") as events:
            events.write(f"{self.name} {event}\n")

    def peak_bytes(self):
        return (5 if self.name == "camshaft" else 9) << 20


class Reference(Logged):
    def __init__(self, model, workspace, threads):
        super().__init__("reference", workspace)

    def save_outputs(self, row):
        self.note("ready")


class Peer(Logged):
    def __init__(self, row, workspace, threads, mode):
        super().__init__(mode or "eager", workspace)
        self.row = row
        if mode is None and row.batch == UNCAPTURABLE_BATCH:
            raise Error("It cannot be captured.")
        time.sleep(0.5 if mode == "default" else 0)
        self.note("ready")

    def error(self):
        self.note("check")
        return 1e-3

    def time_round(self):
        if self.name == "default" and self.row.batch == CRASHING_BATCH:
            os._exit(9)
        self.note("time")
        return {"eager": 8.0, "default": 6.0}.get(self.name, 5.0)


class TimedBuild(Logged):
    def __init__(self, row, workspace):
        super().__init__("camshaft", workspace)
        cache = Path(os.environ["CAMSHAFT_CACHE_DIR"])
        self.warm = cache.exists()
        cache.mkdir(parents=True, exist_ok=True)
        self.note("build")

    def seconds(self):
        return 4.0 if self.warm else 40.0


class BuiltEngine(Logged):
    def __init__(self, row, workspace):
        super().__init__("camshaft", workspace)
        self.row, self.rounds = row, iter([2.1, 2.0, 1.9, 2.0, 2.3])

    def launches(self):
        return 57

    def floor_milliseconds(self):
        return 0.5

    def arena_bytes(self):
        return 3 << 20

    def error(self):
        self.note("check")
        return float("nan") if self.row.batch == WRONG_BATCH else 2e-3

    def time_round(self):
        self.note("time")
        return next(self.rounds)
