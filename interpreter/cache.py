"""The stages that were prepared before, kept for when their shapes recur."""

from collections.abc import Callable, Hashable

from .stage import Stage

MOST_STAGES = 512
MOST_BYTES = 128 << 20


class StageCache:
    """The stages used last, bounded in number and in memory."""

    def __init__(self, memory_limit: int) -> None:
        self.invocation = 0
        self._memory_limit = memory_limit
        self._stages: dict[Hashable, Stage] = {}  # oldest first

    def get(self, key: Hashable, build: Callable[[], Stage]) -> Stage:
        if (stage := self._stages.pop(key, None)) is None:
            self._make_room()
            stage = build()
        self._stages[key] = stage
        stage.last_used = self.invocation
        return stage

    def _make_room(self) -> None:
        nbytes = sum([stage.own_bytes for stage in self._stages.values()])
        while self._stages:
            key, oldest = next(iter(self._stages.items()))
            # What this invocation has used, a loop in it may need again at once.
            room = self._memory_limit if oldest.last_used == self.invocation else MOST_BYTES
            if len(self._stages) < MOST_STAGES and nbytes <= room:
                return
            nbytes -= self._stages.pop(key).own_bytes
