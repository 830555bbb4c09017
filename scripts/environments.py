"""Derives hatch's test environments from the packages' own pyproject.toml files."""

import copy
import tomllib
from pathlib import Path

from hatch.env.collectors.plugin.interface import EnvironmentCollectorInterface
from packaging.requirements import Requirement


class Member:
    """One distribution of the workspace."""

    def __init__(self, root, file):
        settings = tomllib.loads(file.read_text(encoding="utf-8"))
        self.folder = file.parent.relative_to(root).as_posix()
        self.name = settings["project"]["name"]
        self.dependencies = settings["project"].get("dependencies", [])
        self.extras = settings["project"].get("optional-dependencies", {})
        self.test_group = settings.get("dependency-groups", {}).get("test", [])


def resolve(requirements, members):
    """The members that the requirements reach, and the outside requirements on the way."""
    reached, outside, seen = set(), set(), set()
    pending = list(requirements)
    while pending:
        text = pending.pop()
        if text in seen:
            continue
        seen.add(text)
        requirement = Requirement(text)
        member = members.get(requirement.name)
        if member is None:
            outside.add(text)
            continue
        reached.add(member.folder)
        pending += member.dependencies
        for extra in requirement.extras:
            pending += member.extras[extra]
    return sorted(reached), sorted(outside)


class PackageEnvironments(EnvironmentCollectorInterface):
    def finalize_config(self, config):
        root = Path(self.root)
        patterns = config["default"]["workspace"]["members"]
        files = sorted(f for pattern in patterns for f in root.glob(f"{pattern}/pyproject.toml"))
        members = {member.name: member for member in (Member(root, file) for file in files)}

        every_test_group = [text for member in members.values() for text in member.test_group]
        config["default"]["dependencies"] += resolve(every_test_group, members)[1]

        template = config.pop("test-package")
        for member in members.values():
            name = f"test-{Path(member.folder).name}"
            folders, outside = resolve([member.name, *member.test_group], members)
            test = config["default"]["scripts"]["test"]
            config[name] = copy.deepcopy(template) | {
                "template": name,
                "description": f"{member.name} with only its declared dependencies",
                "workspace": {"members": folders},
                "dependencies": template["dependencies"] + outside,
                "scripts": {"run": test.replace("{args}", f"{member.folder} {{args}}")},
            }
