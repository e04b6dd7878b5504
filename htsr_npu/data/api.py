"""The data jobs as Python functions: read an export, make a dataset, and check one.

Each takes its command's options as keywords, with underscores for dashes. A repeatable flag takes one value or a
sequence, and a KEY=VALUE flag also takes a mapping. They print nothing, and raise `HtsrError` on bad input.
"""

from htsr_npu._base.keywords import Pairs, Texts
from htsr_npu._base.progress import ProgressCallback, api_call, warn
from htsr_npu.series import reader
from htsr_npu.series.reader import Export, read_options
from htsr_npu.series.reader.keywords import Numbers
from htsr_npu.series.reader.source import SourceLike


def read_export(
    source: SourceLike,
    *,
    channel: Texts = None,
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    missing: Numbers = None,
    encoding: str | None = None,
    time_column: Texts = None,
    time_format: str | None = None,
    column: Pairs = None,
    header_line: int | None = None,
    label_column: str | None = None,
    progress: ProgressCallback | None = None,
) -> Export:
    """Read a plant's export, or a DataFrame, as every other job would. The options are those of `data inspect`.

    A DataFrame has its times in a column or in its index, and is not changed. Messages count its rows from 0.
    """
    with api_call(progress):
        options = read_options(
            channel=channel,
            date_order=date_order,
            decimal=decimal,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            time_column=time_column,
            time_format=time_format,
            column=column,
            header_line=header_line,
        )
        export = reader.read_export(source, options, None if label_column is None else str(label_column))
        for warning in export.warnings:
            warn(warning)
        return export
