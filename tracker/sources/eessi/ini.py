"""This module reads the INI files of the bot and its jobs, however an editor has saved them."""

import configparser
import os
import stat
from pathlib import Path

from tracker.core.errors import InputError
from tracker.system.files import decode_text

_MAX_BYTES = 4 * 2**20


def read(path: Path, *, interpolated: bool = False) -> configparser.ConfigParser:
    """Parse an INI file, or raise `OSError` if it cannot be read.

    Raise `InputError` if it is malformed. The message quotes none of the file's values.
    """
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        is_plain = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        if not is_plain or len(content := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise InputError(f"{path} is not a plain file of up to {_MAX_BYTES >> 20} MB")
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
