"""Counting what an allocation or an invocation uses, against the limits."""

from ...ops import Limits, Site


class Budget:
    def __init__(self, limits: Limits, operator_count: int) -> None:
        self.limits, self.operator_count = limits, operator_count
        self.state_bytes = 0
        self.begin()

    def begin(self) -> None:
        """Start counting afresh."""
        self.bytes_held = 0  # bytes held by the stages that are running or being prepared
        self._operations = 0
        self.extra_prepares = -self.operator_count  # operators prepared, beyond once each

    def reserve(self, nbytes: int, subject: object) -> None:
        self.limits.check_memory(self.bytes_held + self.state_bytes + nbytes, f"with {subject}, the model")
        self.bytes_held += nbytes

    def reserve_state(self, nbytes: int) -> None:
        self.limits.check_memory(self.bytes_held + self.state_bytes + nbytes, "with its state, the model")
        self.state_bytes += nbytes

    def spend(self, operations: int, subject: object) -> None:
        self._operations += operations
        if self._operations > self.limits.operations:
            subject = f"{subject} brings the work to {self._operations:,} operations"
            raise self.limits.exceeded("operations", subject)

    def count_prepare(self, site: Site) -> None:
        """Count an operator that is about to be prepared."""
        self.extra_prepares += 1
        if self.extra_prepares > self.limits.repeated_operators + self.operator_count:
            subject = f"{site}: operators keep being prepared for new shapes or parts"
            raise self.limits.exceeded("repeated_operators", subject)
