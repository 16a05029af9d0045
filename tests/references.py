"""Plain statements of what each format means. The property tests and the fuzzer hold the package to them."""

import csv
import io
import json
import re


def lines(text):
    return [re.sub(r"\r?\n\Z", "", line) for line in io.StringIO(text.removeprefix("\ufeff"), newline="\n")]


def paragraphs(text):
    runs = [[]]
    for line in lines(text + "\n"):
        runs[-1].append(line) if line.strip(" \t\r") else runs.append([])
    return ["\n".join(run) for run in runs if run]


def json_lines(text, skip=False):
    values = []
    for line in lines(text):
        try:
            values += [json.loads(line)] if line.strip(" \t\r") else []
        except ValueError:
            if not skip:
                raise
    return values


def json_items(text):
    text = text.removeprefix("\ufeff")
    items = json.loads(text) if text.strip(" \t\r\n") else []
    if not isinstance(items, list):
        raise ValueError("not an array")
    return items


def csv_rows(text, quoting=True, cr_is_text=False, **dialect):
    """The csv module's rows, less the blank ones. Raises csv.Error if the text ends inside quotes."""
    consumed = []
    text += "" if text.endswith("\n") else "\n"
    if cr_is_text:
        text = re.sub(r"\r(?!\r*\n)", "\ue000", text)

    def feed():
        for line in io.StringIO(text.removeprefix("\ufeff"), newline=""):
            consumed.append(line)
            yield line
        if consumed:
            raise csv.Error("the text ends inside quotes")

    rows = []
    for row in csv.reader(feed(), quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE, **dialect):
        if "".join(consumed).strip(", \t\r\n" + "\ue000" * cr_is_text):
            rows.append([field.replace("\ue000", "\r") for field in row] if cr_is_text else row)
        consumed.clear()
    return rows


def conll(text):
    """With tabs and no comments."""
    sentences = [[]]
    for line in lines(text):
        if line.strip(" \t\r"):
            sentences[-1].append(line.strip(" \t\r").split("\t"))
        else:
            sentences.append([])
    return [list(map(list, zip(*rows, strict=True))) for rows in sentences if rows]
