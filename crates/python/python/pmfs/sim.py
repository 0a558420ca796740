"""Tests your program's recovery against simulated power cuts.

A `Simulation` runs a workload on a pool in ordinary memory, and records every store, flush and
fence. It then opens the images that a power cut at any moment could have left, and gives each to
your check.
"""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from . import _native
from ._native import Progress
from ._pool import Pool
from ._types import Size

__all__ = ["Failure", "Progress", "Report", "Simulation"]

_Step = TypeVar("_Step")
_Rest = ParamSpec("_Rest")


@dataclass(frozen=True)
class Report:
    """A simulation in which all of so many crash images passed."""

    images: int


class Failure(AssertionError):
    """Tells the seed, the cut and the lost stores. Its cause is the exception that was raised."""

    seed: int
    # The `repr` of the fewest steps that were found to fail.
    steps: list[str]


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The settings of a power-cut test.

    `setup` fills the pool while the power stays on. `seed` decides every random choice, and
    `samples` is how many random images to try at each cut, besides the systematic ones.

    A pool works only until the function that got it returns, and no map may outlive that.
    """

    setup: Callable[[Pool], object] = lambda fs: None
    pool_size: Size = "16M"
    seed: int = 0
    samples: int = 8
    write_buffer: Size | None = None

    def run(
        self, workload: Callable[[Pool, Progress], object], check: Callable[[Pool, int], object]
    ) -> Report:
        """Runs `workload` once, and then `check` on every crash image.

        `check` is told how often the workload had called `progress.acknowledge()` before the cut.
        """
        run = _Run(self.seed)
        setup = run.adapt(self.setup)
        return run.judge(_native.simulate(self, setup, run.adapt(workload), run.adapt(check)))

    def run_steps(
        self,
        steps: Sequence[_Step],
        apply: Callable[[Pool, _Step], object],
        check: Callable[[Pool, list[_Step], _Step | None], object],
    ) -> Report:
        """The same for a list of steps. A failure names the fewest that were found to fail too.

        `check` gets the steps that had returned before the cut, and the one in flight or None.
        """
        run = _Run(self.seed)
        setup = run.adapt(self.setup)
        apply_step = run.adapt(apply)
        check_image = run.adapt(check)
        return run.judge(_native.simulate_steps(self, setup, list(steps), apply_step, check_image))


class _Run:
    """Keeps what the caller's functions raise, of which the simulator hands back only the text."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._raised: dict[str, BaseException] = {}
        self._interruption: BaseException | None = None

    def adapt(
        self, function: Callable[Concatenate[Pool, _Rest], object]
    ) -> Callable[Concatenate[_native.Pool, _Rest], None]:
        def adapted(pool: _native.Pool, /, *rest: _Rest.args, **named: _Rest.kwargs) -> None:
            if self._interruption is not None:
                raise self._interruption
            try:
                function(Pool(pool), *rest, **named)
            except (KeyboardInterrupt, SystemExit) as interruption:
                self._interruption = interruption
                raise
            except BaseException as exception:
                _release_locals(exception)
                self._raised[f"{type(exception).__qualname__}: {exception}"] = exception
                raise

        return adapted

    def judge(self, verdict: int | tuple[str, list[str]]) -> Report:
        if self._interruption is not None:
            raise self._interruption
        if isinstance(verdict, int):
            return Report(verdict)
        complaint, steps = verdict
        failure = Failure(complaint)
        failure.seed = self._seed
        failure.steps = steps
        quoted = [text for text in self._raised if text in complaint]
        raise failure from self._raised.get(max(quoted, key=len, default=""))


def _release_locals(exception: BaseException | None) -> None:
    """They may be maps, which must end before the next image is made."""
    while exception is not None:
        traceback.clear_frames(exception.__traceback__)
        for frame, _ in traceback.walk_tb(exception.__traceback__):
            # Before Python 3.13, `locals()` leaves a copy, which reading this brings up to date.
            _ = frame.f_locals
        exception = exception.__context__
