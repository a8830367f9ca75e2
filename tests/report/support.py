import re
from collections import Counter, defaultdict
from html.parser import HTMLParser

import mcdist

FACTORS = {"": 1, "%": 0.01, " million": 1e6, " billion": 1e9}


class ParsedPage(HTMLParser):
    """The text, table rows and SVG paths of each section."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes = Counter(), set()
        self.section, self.in_cell = "header", False
        self.text, self.rows, self.paths = defaultdict(str), defaultdict(list), defaultdict(list)
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags[tag] += 1
        self.attributes |= set(attributes)
        self.section = attributes.get("id", self.section)
        if tag == "tr":
            self.rows[self.section].append([])
        elif tag in ("td", "th"):
            self.in_cell = True
            self.rows[self.section][-1].append("")
        elif tag == "path":
            self.paths[self.section, attributes["class"]].append(attributes["d"])
            assert not re.search("nan|inf", attributes["d"])

    def handle_endtag(self, tag):
        self.in_cell &= tag != "table"

    def handle_data(self, data):
        self.text[self.section] += re.sub(r"\s+", " ", data)
        if self.in_cell and self.rows[self.section] and self.rows[self.section][-1]:
            self.rows[self.section][-1][-1] += data.strip()


def render_report(run, directory):
    mcdist.write_report(run, directory / "report.html")
    return ParsedPage((directory / "report.html").read_text(encoding="utf-8"))


def parse_number(text):
    digits, suffix = re.fullmatch(r"(.*\d)(.*)", text.replace(",", "")).groups()
    return float(digits) * FACTORS[suffix]
