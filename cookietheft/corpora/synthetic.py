"""A seeded synthetic Cookie Theft corpus. It contains no real speech, so scores on it are meaningless."""

import random
from pathlib import Path

# Each scene as (subject, full predicate, vague predicate), in English and Mandarin.
SCENES = [
    (("the boy", "is taking cookies from the jar", "is getting the things"), ("男孩", "在 从 罐子 里 拿 饼干", "在 拿 东西")),
    (("the stool", "is tipping over", "is going there"), ("凳子", "快要 倒 了", "要 那个 了")),
    (("the girl", "is reaching up for a cookie", "wants some"), ("女孩", "伸手 要 饼干", "想 要 一点")),
    (("the mother", "is drying a plate", "is doing something"), ("妈妈", "在 擦 盘子", "在 做 事情")),
    (("the water", "is overflowing from the sink", "is all over"), ("水", "从 水池 里 流 出来 了", "到处 都 是")),
    (("the window", "is open to the garden", "is there"), ("窗户", "对着 花园 开 着", "在 那里")),
    (("the curtains", "are tied back", "are nice"), ("窗帘", "拉开 了", "很 好看")),
    (("two cups", "are on the counter", "are over here"), ("两 个 杯子", "放 在 台子 上", "在 这边")),
    (("the cupboard", "has its door open", "is up there"), ("柜子", "的 门 开 着", "在 上面")),
    (("the floor", "is getting wet", "is a mess"), ("地板", "都 湿 了", "很 乱")),
    (("the sister", "is telling him to be quiet", "is looking"), ("妹妹", "叫 他 不要 出声", "在 看")),
    (("the lady", "has not noticed the children", "is standing"), ("这 位 女士", "没有 注意 孩子", "站 着")),
]  # fmt: skip
_PHRASES = {
    "en": {
        "code": "eng",
        "filler": ["&-uh", "&-um", "&uh"],
        "vague": ["that one", "this thing", "the other one"],
        "opener": ["and", "well", "I see", "then", "it looks like", "also"],
        "lost": ["I don't know . [+ exc]", "what is that ?", "xxx .", "&=laughs oh my [x 2] ."],
        "ask": "tell me everything you see in this picture .",
        "prompt": ["anything else ?", "mhm .", "what else is happening ?"],
    },
    "zh": {
        "code": "zho",
        "filler": ["&-嗯", "&-呃", "&-那个"],
        "vague": ["那个", "这个 东西", "另 一 个"],
        "opener": ["然后", "还有", "我 看到", "这里", "好像", "另外"],
        "lost": ["我 不 知道 . [+ exc]", "这 是 什么 ?", "xxx .", "&=笑 对 [x 2] ."],
        "ask": "请 说说 这 幅 图 里 有 什么 .",
        "prompt": ["还有 吗 ?", "嗯 .", "还 看到 什么 ?"],
    },
}


def write_synthetic_corpus(directory: Path, language: str, people: int, seed: int = 0) -> None:
    """Write CHAT files for `people` participants in the Pitt layout. Every third participant has a second visit."""
    rng = random.Random(f"{seed}-{language}")
    language_code = _PHRASES[language]["code"]
    for person in range(people):
        is_case = person % 2 == 1
        impairment = min(max(rng.gauss(0.5 if is_case else 0.25, 0.14), 0.02), 0.9)  # the classes overlap
        age, sex = round(rng.gauss(72 if is_case else 68, 7)), rng.choice(["female", "male"])
        mmse, group = round(min(30, 33 - 24 * impairment)), "ProbableAD" if is_case else "Control"
        for visit in range(1 + (person % 3 == 0)):
            lines = [
                "@UTF8",
                "@Begin",
                f"@Languages:\t{language_code}",
                "@Participants:\tPAR Participant, INV Investigator",
                f"@ID:\t{language_code}|Pitt|PAR|{age + visit};|{sex}|{group}||Participant|{mmse}||",
                f"@ID:\t{language_code}|Pitt|INV|||||Investigator|||",
                "@Comment:\tsynthetic",
                *_generate_dialogue(rng, language, impairment),
                "@End\n",
            ]
            path = directory / ("Dementia" if is_case else "Control") / "cookie" / f"{person:03}-{visit}.cha"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(lines), encoding="utf-8")


def _generate_dialogue(rng: random.Random, language: str, impairment: float) -> list[str]:
    phrases = _PHRASES[language]

    def choose_text(probability: float, text: str, fallback: str = "") -> str:
        return text if rng.random() < probability else fallback

    lines = [f"*INV:\t{phrases['ask']}"]
    for turn, scene in enumerate(rng.sample(SCENES, rng.randint(7, 12))):
        subject, full, vague = scene[language == "zh"]
        subject = choose_text(impairment / 2, rng.choice(phrases["vague"]), subject)
        parts = [
            choose_text(0.5, rng.choice(phrases["opener"])),
            choose_text(impairment, rng.choice(phrases["filler"])),
            choose_text(impairment / 2, f"<{subject}> {rng.choice(['[/]', '[//]'])}"),
            subject,
            choose_text(impairment, rng.choice(["(.)", "(..)", "(...)"])),
            choose_text(impairment, vague, full),
        ]
        lines.append(f"*PAR:\t{' '.join(filter(None, parts))} . \x15{turn * 4000}_{turn * 4000 + 3500}\x15")
        lines.append(choose_text(impairment / 3, f"*PAR:\t{rng.choice(phrases['lost'])}"))
        lines.append(choose_text(0.05 + impairment / 4, f"*INV:\t{rng.choice(phrases['prompt'])}"))
    return list(filter(None, lines))


def write_synthetic_subtitles(directory: Path, films: int, lines: int, seed: int = 0) -> None:
    """Write `films` pairs of aligned English and Mandarin files, each with `lines` lines."""
    rng = random.Random(seed)
    directory.mkdir(parents=True, exist_ok=True)
    for film in range(films):
        sampled_scenes = [(rng.choice(SCENES), rng.choice([1, 2])) for _ in range(lines)]
        for side, language in enumerate(("en", "zh")):
            text = "".join(f"{scene[side][0]} {scene[side][detail]} .\n" for scene, detail in sampled_scenes)
            (directory / f"{film:03}.{language}").write_text(text, encoding="utf-8")
