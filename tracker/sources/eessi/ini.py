"""This module reads the INI files of the bot and its jobs, however an editor has saved them."""

import configparser
from pathlib import PurePath

from tracker.core.errors import InputError
from tracker.hosts.operations import Read
from tracker.system.files import decode_text

LARGEST = 4 * 2**20


def read_of(path: PurePath) -> Read:
    """Return the operation that reads an INI file from a host, for `parse`."""
    return Read(path, LARGEST + 1)


def parse(
    path: PurePath, content: bytes, *, interpolated: bool = False
) -> configparser.ConfigParser:
    """Parse the content of an INI file.

    Raise `InputError` if it is malformed. The message quotes none of the file's values.
    """
    if len(content) > LARGEST:
        raise InputError(f"{path} is larger than {LARGEST >> 20} MB")
    interpolation = configparser.BasicInterpolation() if interpolated else None
    parser = configparser.ConfigParser(interpolation=interpolation)
    try:
        parser.read_string(decode_text(content, errors="replace"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text; save it as UTF-8") from None
    except configparser.MissingSectionHeaderError as error:
        raise InputError(f"{path}, line {error.lineno}: a [section] must come first") from None
    except configparser.ParsingError as error:
        raise InputError(f"{path}, line {error.errors[0][0]}: it is not NAME = VALUE") from None
    except configparser.DuplicateSectionError as error:
        raise InputError(f"{path}, line {error.lineno}: [{error.section}] is there twice") from None
    except configparser.DuplicateOptionError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.option} is there twice") from None
    return parser
