"""The modules' imports."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Also within a function, or only for types. `lint-imports` sees only whole folders."""
    graph = grimp.build_graph("rollsift", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises, and names the circle
    assert order.index("rollsift.transforms.score") < order.index("rollsift.pipelines.graph")
