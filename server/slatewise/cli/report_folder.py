"""The folder in which a command leaves a page for people and its figures for programs."""

from pathlib import Path
from typing import NamedTuple

from slatewise.offline.files import first_bytes, require_replaceable, whole_file

PAGE, FIGURES = "report.html", "figures.json"


class ReportKind(NamedTuple):
    """A command, and text near the start of each of its two files that shows that it wrote them."""

    command: str
    page_mark: str
    figures_mark: str

    def require_replaceable(self, out: Path, force: bool) -> None:
        """Refuse a folder in which other files have those names."""
        marks = {PAGE: self.page_mark, FIGURES: self.figures_mark}

        def is_own(path: Path) -> bool:
            return marks[path.name].encode() in first_bytes(path, 2**14)

        for name in marks:
            require_replaceable(out / name, self.command, is_own, force)


def write_report(out: Path, page: str, figures: str) -> list[str]:
    """Write both files, and return lines that tell the user where they are."""
    out.mkdir(parents=True, exist_ok=True)
    for name, text in ((PAGE, page), (FIGURES, figures)):
        with whole_file(out / name) as file:
            file.write(text.encode())
    return [f"Report:  {out / PAGE}", f"Figures: {out / FIGURES}"]
