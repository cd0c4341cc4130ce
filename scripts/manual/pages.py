"""Reads a Markdown page into its prose and its fenced blocks."""

import re
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Block:
    language: str
    first_line: int
    lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)


@dataclass
class Page:
    path: Path
    prose: dict[int, str]  # by line number
    blocks: list[Block]


def read_page(path: Path) -> Page:
    page = Page(path, {}, [])
    fenced = False
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if fence := re.fullmatch(r"\s*```(\w*)\s*", line):
            fenced = not fenced
            if fenced:
                page.blocks.append(Block(fence[1], number + 1))
        elif fenced:
            page.blocks[-1].lines.append(line)
        else:
            page.prose[number] = line
    return page
