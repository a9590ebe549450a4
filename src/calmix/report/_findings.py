"""What an audit, a comparison and a tuning have in common: a verdict, its figures as JSON, and a page."""

import copy
import html
from abc import ABC, abstractmethod

from calmix._folders import PathLike, write_file
from calmix.report._measures import Json


def said(status: str, headline: str, text: str, advice: str) -> Json:
    """A verdict."""
    return {"status": status, "headline": headline, "text": text, "advice": advice}


class Findings(ABC):
    _summary: Json

    def to_dict(self) -> Json:
        """Everything that the page says, as strict JSON types."""
        return copy.deepcopy(self._summary)

    def to_html(self, path: PathLike | None = None) -> str:
        """The page, which needs no network. It is written to `path` too, if one is given."""
        page = self._render()
        if path is not None:
            write_file(path, page.encode())
        return page

    @abstractmethod
    def _render(self) -> str: ...

    def __repr__(self) -> str:
        return "{headline} {text} {advice}".format_map(self._summary["verdict"])

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())  # a frame keeps the page's styles and the notebook's apart
        return (
            f'<iframe sandbox title="calmix report" srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'
        )
