"""Reading DVC's content-addressed cache."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from dvc.config import Config, ConfigError

from cookietheft.errors import UserError


class DvcCache(NamedTuple):
    """The location of a DVC cache."""

    directory: Path
    is_shared: bool = False
    """True if DVC's `cache.shared` lets other users read it."""

    @classmethod
    def from_study(cls, root: Path) -> Self:
        """Return the cache of the study at `root`."""
        try:
            settings = Config(str(root / ".dvc"))["cache"]
        except ConfigError as error:
            raise UserError(f"DVC's settings in {root / '.dvc'} are damaged ({error}); correct them") from None
        return cls(Path(settings.get("dir") or root / ".dvc" / "cache"), bool(settings.get("shared")))

    def get_path(self, md5: str) -> Path:
        """Return the path at which the object with the hash `md5` is stored, if it is cached."""
        return self.directory / "files" / "md5" / md5[:2] / md5[2:]

    def list_directory(self, md5: str) -> dict[str, str]:
        """Return the hash of each file in the directory with the hash `md5`. It is empty if there is no such object."""
        path = self.get_path(md5)
        members = json.loads(path.read_bytes()) if md5.endswith(".dir") and path.exists() else []
        return {member["relpath"]: member["md5"] for member in members}
