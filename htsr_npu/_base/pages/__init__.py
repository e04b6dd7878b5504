"""Write self-contained HTML pages. Every value is escaped, and a page can load nothing and run no script."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from htsr_npu._base.staging import replace_text


def write_page(template: str, out: Path, **values: Any) -> None:
    """Fill in TEMPLATE.html of this folder, and write it whole or not at all."""
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["png"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_text(out, environment.get_template(f"{template}.html").render(values))
