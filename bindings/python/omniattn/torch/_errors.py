from .._errors import UnsupportedError


class TraceError(UnsupportedError):
    """A score_mod or a mask_mod does something that an expression cannot."""


class IntegerWidthError(TraceError):
    """The result would depend on more than the low 32 bits of an integer."""
