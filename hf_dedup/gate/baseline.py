"""The file of accepted findings. Its format is stored by users, so fields may be added but never changed."""

from pathlib import Path
from typing import Literal

import msgspec

from hf_dedup.errors import DedupError
from hf_dedup.runtime.files import write_file
from hf_dedup.typing import PathLike

type FindingKind = Literal["leak", "filter", "duplicate", "template"]


class Baseline(msgspec.Struct, forbid_unknown_fields=True):
    """For each kind of finding, the number of accepted rows with each content hash."""

    version: Literal[1]
    accepted: dict[FindingKind, dict[str, int]]

    @classmethod
    def read_file(cls, path: PathLike) -> "Baseline":
        """Read the baseline at `path`, or raise `DedupError`."""
        try:
            return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=cls)
        except (OSError, ValueError) as error:
            raise DedupError(f"cannot read the baseline {path} ({error}); create it with --write-baseline") from None

    def write_file(self, path: PathLike) -> None:
        """Write the baseline atomically, sorted and with one hash per line so that it can be diffed and merged."""
        write_file(path, msgspec.json.format(msgspec.json.encode(self, order="sorted"), indent=1) + b"\n")


def is_baseline_file(path: Path) -> bool:
    """Return whether `path` contains a baseline."""
    try:
        Baseline.read_file(path)
    except DedupError:
        return False
    return True
