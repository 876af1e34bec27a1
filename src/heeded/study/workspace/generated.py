"""Add-ons that heeded writes: placebos and distractors. The same seed gives the same text."""

import random
import re
from collections.abc import Iterator
from itertools import count, islice, product

from heeded.catalog.front_matter import parse_front_matter

_TOPICS = """aquarium archery bakery beehive birdsong bonsai calligraphy canoe cheese choir comet embroidery ferry
fossil glacier greenhouse harp kayak kite lighthouse marathon meadow mosaic museum orchard origami pottery quilt
rainfall sailing stamp sundial teahouse telescope theatre tide tulip vineyard violin windmill""".split()  # noqa: SIM905
_PAPERS = """agenda almanac brochure budget calendar chronicle diary glossary handbook inventory invitation itinerary
journal leaflet logbook newsletter poster programme questionnaire roster signage survey timetable tour
yearbook""".split()  # noqa: SIM905
_THINGS = ("river", "valley", "hill", "lake", "forest", "coast", "plain", "island", "marsh", "ridge", "harbour", "dune")
_STATES = ("is quiet", "looks grey", "lies in mist", "turns green", "stays cool", "is dry", "seems wide", "is bright")
_TIMES = ("in spring", "at dawn", "after rain", "in late autumn", "on most days", "towards evening", "in winter")


def placebo_text(text: str, seed: int) -> str:
    """As many characters, about scenery, between the same white space. It asks for nothing."""
    core = text.strip()
    return text.replace(core, _prose(len(core), seed).replace(". ", ".\n"), 1)


def placebo_skill(text: str, folder: str, seed: int) -> str:
    """It keeps the name. The description and the body each keep their length."""
    header = parse_front_matter(text)
    name = header.text("name") or folder
    description = _prose(len(header.text("description")), seed)
    return f"---\nname: {name}\ndescription: {description}\n---{placebo_text(header.body, seed + 1)}"


def distractor_skills(number: int, seed: int) -> dict[str, str]:
    """Each SKILL.md by its name. A smaller number gives the first skills of a larger one."""
    return dict(islice(_distractors(seed), number))


def _distractors(seed: int) -> Iterator[tuple[str, str]]:
    chance = random.Random(seed)
    pairs = sorted(product(_TOPICS, _PAPERS), key=lambda _: chance.random())
    for edition in count(1):
        for topic, paper in pairs:
            name = f"{topic}-{paper}" + (f"-{edition}" if edition > 1 else "")
            description = (
                f"Drafts and revises the {paper} of a local {topic} club. Use when someone asks for the {topic} "
                f"{paper}, or wants its dates and wording checked."
            )
            body = (
                f"1. Ask which season the {paper} covers.\n2. List the club's events by date.\n3. Keep to one page.\n"
            )
            yield name, f"---\nname: {name}\ndescription: {description}\n---\n\n# The {topic} {paper}\n\n{body}"


def _prose(length: int, seed: int) -> str:
    chance, sentences, written = random.Random(seed), [], 0
    while written < length:
        thing, state, time = (words[int(chance.random() * len(words))] for words in (_THINGS, _STATES, _TIMES))
        sentences.append(f"The {thing} {state} {time}. ")
        written += len(sentences[-1])
    return re.sub(r" $", ".", "".join(sentences)[:length])
