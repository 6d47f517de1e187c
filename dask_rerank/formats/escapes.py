"""Keeping users' text as text: in a spreadsheet, on a terminal or a page, and as a file's name."""

import re

# Apostrophes before a formula get one more, so that two ids never become the same.
FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r\n])")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NOT_IN_NAMES = re.compile(r'^\.|[\x00-\x1f\x7f/\\%:*?"<>|]')


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def guarded(text: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return "'" + text if FORMULA.match(text) else text


def quoted_for_spreadsheets(text: str) -> str:
    return quoted(guarded(text))


def printable(text: str) -> str:
    """With the characters that move the cursor or turn the line round written as escapes."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def file_name(text: str) -> str:
    return _NOT_IN_NAMES.sub(lambda found: f"%{ord(found[0]):02X}", text)
