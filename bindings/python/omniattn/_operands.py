"""Where one call's arrays lie: on the caller's CUDA device, or else on the host."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ._array import Array, convert, gpu_of, integers, new_host_array, on_host, view
from ._call import Call
from ._device import Device, get_device
from ._errors import InvalidArgumentError
from ._frameworks import Framework, framework_of
from ._tensor import Tensor


class Result:
    def __init__(self, array: Array, framework: Framework, native: Any = None) -> None:
        self.tensor = array.tensor
        self._array, self._framework, self._native = array, framework, native

    def value(self) -> Any:
        """As the caller's kind of array, once the call has been sent."""
        if self._native is not None:
            return self._native
        return self._framework.from_host(self._array.owner, self.tensor.dtype)  # type: ignore[arg-type]


class Operands:
    """Each call copies them to its device and back. This holds them until then."""

    in_place = False
    stream: int | None = None

    def __init__(self, device: Device, framework: Framework) -> None:
        self.device = device
        self.framework = framework
        self.place: object = None  # equal for operands that may share memory
        self._kept: list[Array] = []

    def keep(self, array: Array) -> Tensor:
        self._kept.append(array)
        return array.tensor

    def rows(self, name: str, value: Any) -> Array:
        """Q or the like, whose last axis is contiguous."""
        return on_host(name, value, rows=True)

    def array(self, name: str, value: Any) -> Array:
        """A lesser input, where calls can read it."""
        return on_host(name, value)

    def cast(self, name: str, value: Any, dtype: str) -> Array:
        """Likewise, in a float type or in i32."""
        if dtype == "i32":
            return self.array(name, integers(name, value))
        return self.array(name, convert(name, on_host(name, value), dtype))

    def result(self, shape: tuple[int, ...], dtype: str, zeroed: bool = False) -> Result:
        array = new_host_array(shape, dtype)
        self.keep(array)
        return Result(array, self.framework)

    def send(self, call: Call) -> None:
        call.run()


class CudaOperands(Operands):
    """Used where they lie, on the framework's current stream and with its allocator."""

    in_place = True

    def __init__(self, device: Device, framework: Framework, name: str) -> None:
        super().__init__(device, framework)
        self.stream = framework.stream()
        self.place = (type(framework), device.index, self.stream)
        self._first = name

    def _check_place(self, name: str, value: Any) -> None:
        gpu = gpu_of(name, value)
        if gpu != self.device.index:
            where = "the host" if gpu is None else f"cuda:{gpu}"
            raise InvalidArgumentError(
                f"{name} is on {where}, but {self._first} is on {self.device.id}"
            )
        if type(framework_of(value)) is not type(self.framework):
            raise InvalidArgumentError(
                f"{name} and {self._first} are CUDA arrays of two frameworks, with a stream each"
            )

    def rows(self, name: str, value: Any) -> Array:
        self._check_place(name, value)
        return view(name, value)

    def array(self, name: str, value: Any) -> Array:
        if gpu_of(name, value) is None:
            host = on_host(name, value)
            value = self.framework.from_host(host.bits().copy(), host.tensor.dtype)
        return self.rows(name, value)

    def cast(self, name: str, value: Any, dtype: str) -> Array:
        if gpu_of(name, value) is None:
            return super().cast(name, value, dtype)
        array = self.rows(name, value)
        if dtype == "i32" and array.tensor.dtype[0] not in "iu":
            raise TypeError(f"{name} must hold integers, but is of {array.tensor.dtype}")
        if array.tensor.dtype == dtype:
            return array
        return view(name, self.framework.cast(value, dtype))

    def result(self, shape: tuple[int, ...], dtype: str, zeroed: bool = False) -> Result:
        native = self.framework.new(shape, dtype, zeroed)
        array = view("a result", native)
        self.keep(array)
        return Result(array, self.framework, native)

    def send(self, call: Call) -> None:
        workspace = 0
        if self.stream is not None and call.workspace_bytes:
            workspace = self.result((call.workspace_bytes,), "u8").tensor.address
        call.launch(call.addresses, self.stream, workspace)


@contextlib.contextmanager
def operands_like(name: str, value: Any, device: str | Device | None) -> Iterator[Operands]:
    """The first array decides the kind of the results, and by default the device."""
    framework, gpu = framework_of(value), gpu_of(name, value)
    if gpu is None:
        yield Operands(get_device(device), framework)
        return
    chosen = get_device(f"cuda:{gpu}" if device in (None, "cuda") else device)
    with framework.on_its_gpu():
        if chosen.backend != "cuda":
            yield Operands(chosen, framework)
        elif chosen.index == gpu:
            yield CudaOperands(chosen, framework, name)
        else:
            raise InvalidArgumentError(f"{name} is on cuda:{gpu}, but device is {chosen.id}")
