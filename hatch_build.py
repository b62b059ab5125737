"""Gives the build its dependencies, from pyproject.toml.

A marker cannot tell musl from glibc, so the packages that have no wheel for musl are left out here,
when the project is built on such a system. pip would otherwise try to compile them, and fail.
"""

from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_musl = any(tag.startswith("musllinux") for tag in tags.platform_tags())
        compiled = [] if is_musl else self.config["dependencies-except-on-musl"]
        metadata["dependencies"] = [*self.config["dependencies"], *compiled]
