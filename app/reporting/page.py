"""Self-contained HTML pages. A template extends `page.html` and may import `parts.html`."""

from base64 import b64encode
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image

from app.reporting import tables
from app.reporting.style import DPI
from pipelines.atomic import write_text
from scaleproof import __version__
from scaleproof.packages import name_of
from scaleproof.wording import counted


def write_page(path: Path, template: str, package: str, **context: object) -> None:
    """Render a template from `package`'s `templates` folder, escaping every value."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name_of(each)) for each in (package, "app.reporting")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "embedded": _embedded,
        "formatted": tables.formatted,
        "inches": _inches,
        "percent": tables.percent,
        "points": tables.points,
        "scale": tables.scale_label,
    }
    page = environment.get_template(template).render(version=__version__, **context)
    write_text(path, page.encode(errors="backslashreplace").decode())


def _embedded(image: Path | bytes, kind: str = "png") -> str:
    content = image.read_bytes() if isinstance(image, Path) else image
    return f"data:image/{kind};base64,{b64encode(content).decode()}"


def _inches(plot: Path) -> float:
    """The width at which a plot was drawn."""
    with Image.open(plot) as image:
        return image.width / DPI
