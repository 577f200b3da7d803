"""Lengths, starts and offsets. Those on the host are checked; the device's have defined results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._array import gpu_of, integers, repeated, with_rank
from ._descriptors import integer
from ._errors import InvalidArgumentError
from ._operands import Operands
from ._tensor import Tensor


class Sequences:
    """`rows` is the tensor of Q or of new keys, and `cache` the fields that hold K and V."""

    def __init__(
        self,
        operands: Operands,
        rows: Tensor,
        cache: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        self._operands, self._options = operands, options
        self.fields: dict[str, Any] = {}
        self._rows = rows.shape[2]
        pages = cache["page_table"].shape[-1:] if "page_table" in cache else ()
        self._capacity: int = cache.get(
            "max_kv_len", cache["k"].shape[2] * (sum(pages) if pages else 1)
        )
        self.batch = rows.shape[0]

        if "q_starts" in options:
            self.batch = self._add_starts("q_starts", self._rows)
        if "kv_starts" in options:
            self._add_starts("kv_starts", self._capacity)
        self._add_each("kv_lens", "kv_len")
        self._add_each("q_offset", "q_offset")
        self._add_each("kv_offset", "kv_offset")
        if self._is_known("kv_lens"):
            lengths = self._values("kv_lens")
            most = np.iinfo(np.int32).max if options.get("ring") else self._capacity
            if (wrong := lengths[(lengths < 0) | (lengths > most)]).size:
                raise InvalidArgumentError(f"kv_lens holds {wrong[0]}, which is not 0 to {most}")

    def _is_known(self, name: str) -> bool:
        """Whether it is given, and reading it waits for no stream."""
        if name not in self._options:
            return False
        return not self._operands.in_place or gpu_of(name, self._options[name]) is None

    def _values(self, name: str) -> NDArray[np.int64]:
        return integers(name, self._options[name]).astype(np.int64).reshape(-1)

    def _vector(self, name: str) -> Tensor:
        array = self._operands.cast(name, self._options[name], "i32")
        return with_rank(name, self._operands.keep(array), 1)

    def _add_starts(self, name: str, tokens: int) -> int:
        starts = self.fields[name] = self._vector(name)
        if starts.shape[0] == 0:
            raise InvalidArgumentError(f"{name} is empty, but needs batch + 1 offsets")
        if name == "kv_starts" and starts.shape[0] != self.batch + 1:
            raise InvalidArgumentError(
                f"kv_starts has {starts.shape[0]} offsets, but there are {self.batch} sequences"
            )
        if self._is_known(name) and (np.diff([0, *self._values(name), tokens]) < 0).any():
            raise InvalidArgumentError(f"{name} must ascend, within 0 to {tokens}")
        return starts.shape[0] - 1

    def _add_each(self, name: str, scalar: str) -> None:
        """A value for each sequence, or one for all."""
        if self._is_known(name) and (values := self._values(name)).size == 1:
            self.fields[scalar] = values.item()
        elif name in self._options:
            vector = repeated(self._vector(name), (self.batch,))
            if vector.shape[0] != self.batch:
                raise InvalidArgumentError(
                    f"{name} has {vector.shape[0]} values, but there are {self.batch} sequences"
                )
            self.fields[f"{scalar}s"] = vector

    def _q_lens(self) -> NDArray[np.int64]:
        if "q_starts" in self._options:
            return np.diff(self._values("q_starts").clip(0, self._rows)).clip(0)
        return np.array([self._rows])

    def _kv_lens(self) -> NDArray[np.int64]:
        lengths = np.array([self._capacity])
        if "kv_starts" in self._options:
            lengths = np.diff(self._values("kv_starts").clip(0, self._capacity)).clip(0)
        if "kv_lens" in self._options:
            given = self._values("kv_lens").clip(0)
            lengths = given if self._options.get("ring") else np.minimum(lengths, given)
        return lengths

    def _limit(self, name: str, default: int) -> int:
        return integer(name, self._options.get(name, default))

    def add_limits(self, exact: bool) -> None:
        """Sets the longest lengths. A mask or a bias has them as its own, so needs them `exact`."""
        options, fields = self._options, self.fields
        if "max_q_len" in options:
            fields["max_q_len"] = self._limit("max_q_len", 0)
        elif "q_starts" in options and (exact or self._is_known("q_starts")):
            fields["max_q_len"] = int(self._q_lens().max(initial=0))
        if "max_kv_len" in options:
            fields["max_kv_len"] = self._limit("max_kv_len", 0)
        elif "kv_starts" in options and (exact or self._is_known("kv_starts")):
            fields["max_kv_len"] = int(np.diff(self._values("kv_starts")).max(initial=0))
        elif options.get("ring") and exact:
            fields["max_kv_len"] = int(self._kv_lens().max(initial=0))

    @property
    def lengths(self) -> tuple[int, int]:
        """The rows and the keys of a mask or a bias."""
        return self.fields.get("max_q_len", self._rows), self.fields.get(
            "max_kv_len", self._capacity
        )

    def offsets(self) -> dict[str, Any]:
        """The offsets that the call will use, as a mask's builder takes them."""
        kv = self._values("kv_offset") if "kv_offset" in self._options else np.zeros(1, np.int64)
        if "q_offset" in self._options:
            q = self._values("q_offset")
        else:
            q_len, kv_len = self.lengths
            q = kv + self._kv_lens().clip(max=kv_len) - self._q_lens().clip(max=q_len)
        # Positions wrap, and equal offsets need no batch axis.
        return {
            name: values.astype(np.int32)
            if len(set(values)) > 1
            else int(values[:1].astype(np.int32).sum())
            for name, values in (("q_offset", q), ("kv_offset", kv))
        }
