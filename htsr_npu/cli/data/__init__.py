"""`htsr-npu data`: the commands that make a dataset and check it."""

import typer

from htsr_npu.cli.data import audit, importer, inspect, preview, simulate

app = typer.Typer(no_args_is_help=True, help="Make a dataset, and check it.")
app.command("simulate")(simulate.simulate)
app.command("inspect")(inspect.inspect)
app.command("import")(importer.import_series)
app.command("audit")(audit.audit)
app.command("preview")(preview.preview)
