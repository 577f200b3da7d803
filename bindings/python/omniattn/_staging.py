"""Copies host tensors to a device for one call, and its results back."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ._device import Device
from ._library import Handle, check, create, function
from ._tensor import FULL_ALIGNMENT


class Buffer:
    """Device memory, which lasts until `free` or until nothing refers to it."""

    def __init__(self, device: Device, size: int) -> None:
        parent = device._handle
        self.handle: Handle = create(
            "oa_buffer_create", parent, size, destroy="oa_buffer_destroy", parent=parent
        )
        self.address: int = function("oa_buffer_range")(self.handle).address

    def free(self) -> None:
        self.handle.destroy()


class Span(NamedTuple):
    """The host memory of one tensor."""

    address: int
    size: int
    upload: bool  # the call reads it, or may leave some of it as it is
    download: bool


@dataclass
class _Region:
    begin: int
    end: int
    members: list[int] = field(default_factory=list)


def _regions(spans: Sequence[Span]) -> list[_Region]:
    """Spans that overlap stay together, so the library sees the layout that the caller has."""
    regions: list[_Region] = []
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        address, size, _, _ = spans[index]
        if size == 0:
            continue
        if not regions or address >= regions[-1].end:
            regions.append(_Region(address, address))
        regions[-1].end = max(regions[-1].end, address + size)
        regions[-1].members.append(index)
    return regions


@contextlib.contextmanager
def staged(device: Device, spans: Sequence[Span]) -> Iterator[list[int]]:
    """Gives each span's address on the device. Results come back unless the body fails."""
    if device.backend == "reference":
        yield [span.address for span in spans]
        return
    addresses = [0] * len(spans)
    downloads = []
    with contextlib.ExitStack() as buffers:
        for region in _regions(spans):
            size = region.end - region.begin
            offset = region.begin % FULL_ALIGNMENT
            # Kernels may read a one-byte element with the other of its aligned pair.
            buffer = Buffer(device, offset + size + -(offset + size) % FULL_ALIGNMENT)
            buffers.callback(buffer.free)
            if any(spans[index].upload for index in region.members):
                check("oa_buffer_upload", buffer.handle, offset, region.begin, size)
            for index in region.members:
                span = spans[index]
                start = offset + span.address - region.begin
                addresses[index] = buffer.address + start
                if span.download:
                    downloads.append((buffer.handle, start, span.address, span.size))
        yield addresses
        for download in downloads:
            check("oa_buffer_download", *download)
