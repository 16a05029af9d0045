"""One record a file."""

from dataclasses import dataclass

from corpuspipes._formats.lines import LineFormat


@dataclass(frozen=True)
class Whole(LineFormat[str]):
    """Only its decoding is used, since the file's ends are the record's."""

    keep_cr: bool = False

    runaway_advice = "To read it in parts, use read_lines() or read_paragraphs()."

    def decode_one(self, data: bytes) -> str:
        text = data.decode("utf-8", self.errors)
        return text if self.keep_cr else text.replace("\r\n", "\n")
