"""SYCL's spelling of the atomic operations."""

from fetchadd._language.intrinsic import Array, Index, Scalar, outside_kernel
from fetchadd._model.memory import Order, Scope


class AtomicRef:
    """One element of an array, with the order and scope that its operations take by default.

    As in SYCL, a load uses the reading half of `acq_rel` and a store the writing half.
    """

    def __init__(
        self, array: Array, index: Index, order: Order | str = "relaxed", scope: Scope | str = "device"
    ) -> None:
        raise outside_kernel("AtomicRef")

    def load(self, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.load`."""
        raise outside_kernel("AtomicRef")

    def store(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> None:
        """As `fetchadd.atomic.store`."""
        raise outside_kernel("AtomicRef")

    def exchange(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.exchange`."""
        raise outside_kernel("AtomicRef")

    def compare_exchange(
        self,
        expected: Scalar,
        desired: Scalar,
        failure_order: Order | str | None = None,
        *,
        order: Order | str | None = None,
        scope: Scope | str | None = None,
    ) -> Scalar:
        """As `fetchadd.atomic.compare_exchange`."""
        raise outside_kernel("AtomicRef")

    def fetch_add(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.add`."""
        raise outside_kernel("AtomicRef")

    def fetch_sub(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.sub`."""
        raise outside_kernel("AtomicRef")

    def fetch_min(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.min`."""
        raise outside_kernel("AtomicRef")

    def fetch_max(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.max`."""
        raise outside_kernel("AtomicRef")

    def fetch_and(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.and_`."""
        raise outside_kernel("AtomicRef")

    def fetch_or(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.or_`."""
        raise outside_kernel("AtomicRef")

    def fetch_xor(self, value: Scalar, order: Order | str | None = None, scope: Scope | str | None = None) -> Scalar:
        """As `fetchadd.atomic.xor`."""
        raise outside_kernel("AtomicRef")
