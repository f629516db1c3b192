"""A command whose --help lists its options in sections."""

from collections import defaultdict

import click

_SECTIONS = {
    "Columns": "id columns exclude query_id query_columns carry",
    "Filters": "block query_block different query_different allow include_self min_similarity max_similarity",
    "Fitting": "init init_memberships n_init seed max_iter tol accelerate sample_weight",
    "Parameters of some measures": "p base alpha beta prefix_weight weights variances inverse_covariance "
    "covariance_matrix normalize process strings packed unit degrees kinds categories ranges",
    "Reading files": "header skip_rows delimiter decimal quotes total_row missing file_order encoding array transpose",
    "Resources": "device dtype threads memory quiet",
    "Batch jobs": "scheduler gpus shard dry_run",
}
"""The parameter names under each title. All other options come first, under "Options"."""
_TITLES = {name: title for title, names in _SECTIONS.items() for name in names.split()}


class SectionedCommand(click.Command):
    """Prints a section for each group of options."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        records: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                records[_TITLES.get(parameter.name or "", "Options")].append(record)
        for title in filter(records.__contains__, ("Options", *_SECTIONS)):
            with formatter.section(title):
                formatter.write_dl(records[title])
