"""The ``metrics`` command."""

import tiledist as td
from tiledist.cli.options import get_parameter_flag


def run_metrics() -> None:
    """List the measures that --metric takes.

    \b
    Examples:
      tiledist metrics
      tiledist metrics | grep triangle
    """
    catalog = td.metrics()
    name_width = max(map(len, catalog))
    for name, metric in catalog.items():
        traits = ["symmetric" if metric.symmetric else "asymmetric"]
        if metric.triangle_inequality:
            traits.append("triangle inequality")
        if metric.kinds != ("dense",):
            traits.append(f"rows: {', '.join(metric.kinds)}")
        if metric.parameters:
            traits.append(f"takes {' '.join(map(get_parameter_flag, metric.parameters))}")
        if metric.aliases:
            traits.append(f"also named {', '.join(metric.aliases)}")
        print(f"{name:<{name_width}}  {metric.description} [{'; '.join(traits)}]")
