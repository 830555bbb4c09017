"""Runs import-linter on .importlinter. Its own command would see only one part of `treadle`."""

import sys

import grimp
from importlinter import Contract, ContractCheck, cli, fields, output

import treadle


class SmallCircles(Contract):
    """No circle of run-time imports leaves a folder, or holds more than `most_files`."""

    most_files = fields.IntegerField(minimum=1)
    larger_in = fields.ListField(subfield=fields.StringField(), default=[])

    def check(self, graph, verbose):
        roots = self.session_options["root_packages"]
        graph = grimp.build_graph(*roots, exclude_type_checking_imports=True, cache_dir=None)
        broken = []
        for circle in circles(graph):
            folder, *others = {folder_of(graph, module) for module in circle}
            if others or (len(circle) > self.most_files and folder not in self.larger_in):
                broken.append(circle)
        return ContractCheck(kept=not broken, metadata={"circles": broken})

    def render_broken_contract(self, check):
        for circle in check.metadata["circles"]:
            output.print_error(f"These import each other: {', '.join(sorted(circle))}")


def circles(graph):
    """The graph's strongly connected components."""
    reach = {module: graph.find_upstream_modules(module) for module in graph.modules}
    return {
        frozenset({module, *(other for other in reached if module in reach[other])})
        for module, reached in reach.items()
    }


def folder_of(graph, module):
    return module if graph.find_children(module) else module.rpartition(".")[0]


if __name__ == "__main__":
    # grimp asks the spec, which knows one distribution's folder. `__path__` has those of them all.
    treadle.__spec__.submodule_search_locations = list(treadle.__path__)
    sys.exit(cli.lint_imports(no_cache=True, no_logo=True))
