"""What congeal raises. Every message names the cause and, where there is one, a remedy."""


class CongealError(Exception):
    """The base of every error that congeal raises on purpose."""


class InputError(CongealError, ValueError):
    """A file, a folder or an argument cannot be used."""


class ImageError(InputError):
    """One image cannot be used. A run over a folder records `code` and goes on."""

    def __init__(self, message: str, code: str = "unreadable") -> None:
        super().__init__(message)
        self.code = code


class ChannelError(ImageError):
    """An image lacks the channel that was chosen."""

    def __init__(self, message: str, code: str = "no_channel") -> None:
        super().__init__(message, code)


class AlignmentError(CongealError):
    """No alignment was found: a fit saw no common pose, or a rejected result was used."""


class RunError(CongealError):
    """A run cannot go on, through no fault of its input."""


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


class BlankReferenceError(InputError):
    """The reference shows nothing, so nothing could be registered to it."""


class UnavailableError(InputError):
    """A pretrained model is neither on this machine nor to be had from the hub."""
