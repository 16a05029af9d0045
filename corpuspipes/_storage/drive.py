"""The pages that Google Drive sends in place of a file."""

from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin


class Page(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.over_quota = False
        self._action: str | None = None
        self._link: str | None = None
        self._fields: dict[str, str] = {}
        self._in_form = False
        self.feed(text)

    def confirmation(self, url: str) -> str | None:
        """Where "Download anyway" leads from the page at `url`. It is a form on some pages, and a link on others."""
        if self._action is not None:
            return urljoin(url, self._action) + ("&" if "?" in self._action else "?") + urlencode(self._fields)
        return self._link and urljoin(url, self._link)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        self.over_quota |= "uc-error-subcaption" in values.get("class", "").split()
        if tag == "form":
            self._in_form = values.get("id") == "download-form"
            if self._in_form:
                self._action = values.get("action", "")
        elif tag == "input" and self._in_form and values.get("type") == "hidden" and "name" in values:
            self._fields[values["name"]] = values.get("value", "")
        elif values.get("id") == "uc-download-link" or values.get("href", "").startswith("/uc?export=download"):
            self._link = self._link or values.get("href")
