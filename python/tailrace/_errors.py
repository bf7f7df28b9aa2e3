"""The package's exceptions."""


class Error(Exception):
    """A failure while running, and the base of the others."""

    __module__ = "tailrace"


class ConfigError(Error, TypeError, ValueError):
    """A fault in a keyword, a pipeline file or a query, or in what an operator returned."""

    __module__ = "tailrace"


class UnavailableError(Error, ConnectionError):
    """A broker, registry or catalog could not be reached. The same call may succeed later."""

    __module__ = "tailrace"


class BadRecordError(Error):
    """A record was bad, and the policy was to stop."""

    __module__ = "tailrace"

    def __init__(self, message: str, topic: str, partition: int, offset: int, reason: str) -> None:
        super().__init__(message, topic, partition, offset, reason)
        self.topic = topic
        self.partition = partition
        self.offset = offset
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


class RowsFailed(Exception):
    """Tells the library that an operator's exception may be the fault of some of its rows."""

    def __init__(self, detail: str) -> None:
        self.detail = detail.encode(errors="backslashreplace").decode()


def expected(name: str, what: str, value: object) -> ConfigError:
    """Never shows the value, which may be a secret."""
    return ConfigError(f"{name}: expected {what}, but got {type(value).__name__}")


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """Returns `value` if it is an integer in the range."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise expected(name, "a whole number", value)
    if not least <= value <= most:
        raise ConfigError(f"{name}: expected {least:,} to {most:,}, but got {value:,}")
    return value
