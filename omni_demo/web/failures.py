"""From any exception to a line that the visitor can be shown."""

import logging

from omni_demo.errors import OmniError, is_disk_full, log_without_words

log = logging.getLogger(__name__)


def broken_preset(name: str, error: Exception) -> str:
    """A gallery's mistake is for its owner to read."""
    log.error("Preset %r: %s", name, error)
    return "This example is out of order. The server's log says why."


def explain(error: Exception) -> str:
    if isinstance(error, OmniError):
        return str(error)
    if is_disk_full(error):
        log.error("The disk is full: free some space, or point TMPDIR at a larger disk.")
        return "The server's disk is full. Start a new chat to free some, or tell its owner."
    log_without_words(log, error)
    return f"Something went wrong on the server ({type(error).__name__}). Try again."
