"""Synthetic cohorts whose file names follow the naming schemes that clinics use."""

import random
import uuid

from tests.support.factories import make_sentence, write_files

NAMES = """
    ana bruno carla diogo eva filipe gil helena ivo joana karl lia mario nuno olga paulo rita sara
""".split()
# {p} is the participant number, {v} the visit number, {n} a unique file number, and {d} a date.
REPEAT_VISIT_TEMPLATES = """
    {name}{v} {name}_{v} {name}{Word} {name}_silva_{word} P{p:02}S{v} P{p:02}{letter} {word}_P{p:02} P{p:02}/{d}
    P{p:02}/rec{n} P{p:02}/cookie{v} {word}/P{p:02} {word}/{name} {d}_P{p:02} P{p:02}_{d} {iso}_{name} {p}_{v}
    {p}-{v} {p}.{v} {v}_{p} 1{p:02}{v} T{v}P{p} sub-{p:02}_ses-{v}_task-cookie rec{n}_P{p:02} P{p:02}_rec{n}
    site1_{p:03}_{word} P{p:02}_({v}) {word}{p} P{p:02}{again} {name}{again} 被试{p}_第{v}次 P{p}_visit{v}_{d}
""".split()
SINGLE_VISIT_TEMPLATES = """
    {n} P{p:03} {name} {name}_silva {d}_P{p:02} P{p:02}_{iso} {uuid} {code} {p}_Cinderella {site}/P{p:03}
    {site}_{p:03} P{p:03}/cookie P{p:03}/P{p:03} P{p:03}_1 sub-{p:02}_ses-1 rec{n} {class}_{p} {site}/{d}_{n}
""".split()


def make_cohort(template, visit_counts, seed=0, restart=False):
    """Return each file's name, label and participant. `visit_counts` has one count per participant."""
    rng, files = random.Random(seed), []
    numbers = rng.sample(range(100, 999), sum(visit_counts))
    for person, count in enumerate(visit_counts):
        label = "AD" if person % 2 else "HC"
        for visit in range(1, count + 1):
            day, word = (2018 + visit, rng.randint(1, 12), rng.randint(1, 28)), ("pre", "post", "late")[visit - 1]
            person_number = person // 2 if restart else person
            parts = {
                "p": person_number + 1,
                "name": NAMES[person_number % len(NAMES)],
                "v": visit,
                "n": numbers.pop(),
                "class": label,
            }
            parts |= {
                "d": "{}{:02}{:02}".format(*day),
                "iso": "{}-{:02}-{:02}".format(*day),
                "letter": "abc"[visit - 1],
            }
            parts |= {"word": word, "Word": word.title(), "again": f"_{word}" * (visit > 1), "site": rng.choice("XY")}
            parts |= {"uuid": uuid.UUID(int=rng.getrandbits(128)), "code": "".join(rng.choices("KMPX2479", k=7))}
            files.append((template.format(**parts), label, person))
    return files


def write_class_directories(root, files):
    """Write the `files` of `make_cohort` into one directory per label, and return `root`."""
    return write_files(root, {f"{label}/{name}.txt": make_sentence(f"{label}{name}") for name, label, _ in files})
