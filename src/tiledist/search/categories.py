"""Extending a fitted metric to later rows that are compared with each other."""

from tiledist_kernels.contract import InputType, Rows

from ..engine.fitting import FittedMeasure


def add_categories(fitted: FittedMeasure, rows: Rows) -> FittedMeasure:
    """Return the metric with a code for each nominal value of `rows`, as values without one all compare equal.

    No distance to an earlier row changes.
    """
    if fitted.measure.input_type is not InputType.TABLE or not len(rows):
        return fitted
    from tiledist_kernels.measures.tables import as_table

    parameters = fitted.parameters
    if "kinds" not in parameters:
        raise ValueError("gower's columns are fitted to the rows of an index, so build it from at least one")
    columns, categories = as_table(rows[:]).map_by_label(list(parameters["kinds"])), dict(parameters["categories"])
    for label, kind in parameters["kinds"].items():
        if kind == "nominal":
            values = (value for value in columns[label].find_unique()[0] if value is not None)
            categories[label] = list(dict.fromkeys([*categories[label], *values]))
    return FittedMeasure(fitted.measure, {**parameters, "categories": categories}, fitted.feature_count)
