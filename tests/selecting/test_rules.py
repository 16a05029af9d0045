"""Which records `unique`, `decontaminate` and `random_split` choose."""

import random
import re
import unicodedata
from collections import Counter
from itertools import chain

import numpy as np
import pytest

import corpuspipes as cp
from corpuspipes._selecting import branches, clusters
from tests.helpers import ROOT, assert_records
from tests.selecting.texts import crawl, edited, firsts, grams, jaccard, pipe_of, prose

SHARES = {"train": 0.8, "valid": 0.15, "test": 0.05}
CHINESE = "红鸢在山谷上空盘旋寻找田野里的食物而猫头鹰白天在旧谷仓里安静地睡觉"
THAI = "เหยี่ยวแดงบินวนอยู่เหนือหุบเขาเพื่อหาอาหารในทุ่งนาส่วนนกเค้าแมวนอนหลับอยู่ในโรงนาเก่า"


@pytest.fixture(params=["one job", "many jobs"])
def jobs(request, monkeypatch):
    if request.param == "many jobs":
        monkeypatch.setattr(clusters, "_BANDS_IN_A_JOB", 400)
        monkeypatch.setattr(branches, "_SMALLEST_JOB", 30_000)


def test_exact_duplicates_are_those_of_a_set(tmp_path, jobs):
    records = crawl(0, 1500, 700)
    docs = pipe_of(tmp_path, records)
    assert_records(docs.unique(text="text"), firsts(records))
    assert list(docs.unique(text=("url", "text"))) == firsts(records, lambda record: (record["url"], record["text"]))
    assert list(docs.unique(lambda record: record["text"][0], version="1")) == firsts(records, lambda r: r["text"][0])


def test_exact_means_exact(file):
    texts = ["kite", "Kite", "kite ", "", "kite", "é", "e\u0301", ""]
    assert list(file("\n".join(texts) + "\n").read_lines().unique()) == list(dict.fromkeys(texts))


def test_near_duplicates_are_those_of_exact_jaccard(tmp_path, jobs):
    pick = random.Random(0)
    texts = [prose(pick, pick.randint(200, 400)) for _ in range(40)]
    for edits in (0, 1, 2, 30, 60):
        texts += [edited(pick, text, edits) for text in pick.sample(texts, 15)]
    pick.shuffle(texts)
    sets, cluster = [grams(text, 5) for text in texts], list(range(len(texts)))
    for later, one in enumerate(sets):
        for earlier in [number for number in range(later) if jaccard(one, sets[number]) >= 0.75]:
            first, other = sorted([cluster[earlier], cluster[later]])
            cluster = [first if each == other else each for each in cluster]
    assert list(pipe_of(tmp_path, texts).unique(near=0.75)) == [texts[first] for first in sorted(set(cluster))]


def test_a_chain_of_edits_is_one_cluster_in_any_order(tmp_path, jobs):
    words = prose(pick := random.Random(1), 1000).split()
    texts = [" ".join(words[start : start + 300]) for start in range(0, 700, 7)]
    pick.shuffle(texts)
    assert list(pipe_of(tmp_path, texts).unique(near=0.75)) == texts[:1]


def test_the_docs_give_the_chance_that_a_pair_is_caught(tmp_path):
    page, pick = (ROOT / "docs/cleaning.md").read_text(), random.Random(2)
    similarities = [float(cell) for cell in re.search(r"\| Similarity of the pair \|(.*)\|", page)[1].split("|")]
    texts = []
    for similarity in similarities:
        shift = round(190 * (1 - similarity) / (1 + similarity))
        for words in (prose(pick, 194 + shift).split() for _ in range(150)):
            texts += [(similarity, " ".join(words[:194])), (similarity, " ".join(words[shift:]))]
    docs = pipe_of(tmp_path, texts)
    for near, row in re.findall(r"\| `near=(.*?)` \|(.*)\|", page):
        kept = Counter(similarity for similarity, _ in docs.unique(1, near=float(near)))
        chances = [float(cell.strip(" <>%")) / 100 for cell in row.split("|")]
        for similarity, chance in zip(similarities, chances, strict=True):
            assert abs(300 - kept[similarity] - 150 * chance) <= 1.5 + 4 * (150 * chance * (1 - chance)) ** 0.5


def test_case_punctuation_and_unicode_forms_do_not_count(tmp_path):
    text = "Die Straße zum Café ist lang, und niemand geht sie gern."
    same = [text.upper(), unicodedata.normalize("NFD", text), text.replace(" ", " -\n") + "!", f"\u201e{text}\u201c"]
    assert list(pipe_of(tmp_path, [text, *same]).unique(near=0.9)) == [text]


def test_short_texts_and_scripts_without_spaces_stay_apart(tmp_path):
    pick = random.Random(3)
    texts = ["", "!!!", "???", "😀", "😡", "a", "b", "a b", "b a", "a b c d", "a b c e", "नमस्ते", "नमस्ता"]
    texts += map(str, range(3000))
    texts += ["".join(pick.choices(script, k=150)) for script in (CHINESE, THAI) for _ in range(30)]
    copies = ["???", "A, b.", texts[-1] + "ก", texts[-31][:-1]]
    assert list(pipe_of(tmp_path, texts + copies).unique(near=0.75)) == texts


@pytest.mark.parametrize("ngram", [1, 4, 13])
def test_decontamination_is_that_of_a_set_of_grams(tmp_path, ngram):
    pick = random.Random(ngram)
    tests = [prose(pick, pick.randint(1, 30)) for _ in range(30)]
    texts = []
    for words in (pick.choice(tests).split() for _ in range(400)):
        start = pick.randrange(3)
        around = [prose(pick, pick.choice([0, 0, 20])) for _ in range(2)]
        texts.append(
            ", ".join(words[start : start + pick.randint(0, 16)]).upper().join([f"{around[0]} ", f" {around[1]}"])
        )

    def first_test(text):
        sizes = [min(ngram, len(test.split())) for test in tests]
        return next((n for n, test in enumerate(tests) if grams(test, sizes[n]) & grams(text, sizes[n])), None)

    found = list(map(first_test, texts))
    clean = pipe_of(tmp_path, texts).decontaminate(iter([*tests, "", "..."]), ngram=ngram)
    assert 0 < len(clean) < 400
    assert_records(clean, [text for text, test in zip(texts, found, strict=True) if test is None])
    path = str(tmp_path / "records.jsonl")
    assert list(clean.take(1).matches()) == [(path, i, n, tests[n]) for i, n in enumerate(found) if n is not None]


def test_a_match_does_not_run_from_one_record_into_the_next(file):
    assert list(file("red\nkite\nred kite\nred kites\n").read_lines().decontaminate(["Red kite"])) == [
        "red",
        "kite",
        "red kites",
    ]


def test_leaks_in_scripts_without_spaces(tmp_path):
    kept = [f"他说{CHINESE[3:15]}。", f"ก{THAI[5:30]}ก"]
    dropped = [f"他说{CHINESE[3:16]}。", f"ก{THAI[5:50]}ก", "こんにちはありがとう"]
    assert list(pipe_of(tmp_path, kept + dropped).decontaminate([CHINESE, THAI, "ありがとう"])) == kept


def test_a_long_document_is_hashed_like_its_parts(tmp_path):
    text = prose(random.Random(4), 40_000)
    words = text.split()
    texts = [text, text.replace(" ", "\n"), *(" ".join(words[start : start + 13]) for start in range(9000, 10_000, 5))]
    docs = pipe_of(tmp_path, texts)
    assert len(docs.unique(near=1)) == len(texts) - 1
    assert not docs.decontaminate([text])


def test_a_record_keeps_its_side_as_the_corpus_grows_or_is_reordered(tmp_path):
    records = [{"url": f"site{number // 2}", "number": number} for number in range(12_000)]
    before = pipe_of(tmp_path / "before", records[:10_000]).random_split(SHARES, 0, by="url")
    grown = pipe_of(tmp_path / "after", records[::-1])
    after = grown.random_split(SHARES, 0, by=lambda record: record["url"])
    for old, new, share in zip(before, after, SHARES.values(), strict=True):
        assert list(old) == [record for record in list(new)[::-1] if record["number"] < 10_000]
        assert set(Counter(record["url"] for record in new).values()) == {2}
        assert len(new) / 12_000 == pytest.approx(share, abs=0.015)
    assert sum(map(len, after)) == 12_000
    assert list(grown.random_split(SHARES, 1, target="test", by="url")) != list(after[2])
    streamed = grown.take(500).stream().random_split(SHARES, 0, target="valid", by="url")
    assert list(streamed) == [record for record in after[1] if record["number"] >= 11_500]


def test_a_part_is_split_again_only_with_another_seed(numbers, tmp_path):
    train = numbers(2000).random_split(SHARES, 0, target="train", by=str)
    streamed = numbers(20).stream().random_split(SHARES, 0, target="train", by=str)
    for part in (train, train.take(5), streamed, train.save(tmp_path / "saved")):
        with pytest.raises(cp.CorpusError, match="another seed"):
            part.random_split({"a": 1, "b": 1}, 0, by=str)
    assert len(train.random_split(SHARES, 1, target="valid", by=str)) == pytest.approx(240, rel=0.2)
    for count in (0, 1, 2, 50):
        assert sum(map(len, numbers(2000).take(count).cycle(30).random_split(SHARES, 0, by=str))) == 30 * count


@pytest.mark.parametrize(
    "pair", ["hyphen hy\xadphen", "\u2764 \u2764\ufe0f", "istanbul \u0130stanbul", "\u0131l\u0131k ILIK"]
)
def test_what_a_reader_takes_for_one_word_is_one(tmp_path, pair):
    words = pipe_of(tmp_path, pair.split())
    assert len(words.unique(near=1)) == 1 and not words.decontaminate(pair.split()[:1])


def test_the_sides_of_keys_never_change(numbers):
    held_out = list(numbers(40).random_split(SHARES, 0, target="valid", by=str))
    assert held_out == [15, 17, 28, 35]
    forms = [int, float, np.int16, np.float32]
    assert len({tuple(numbers(40).random_split(SHARES, 0, target="valid", by=form)) for form in forms}) == 1


def test_stratifying_keeps_each_labels_share(tmp_path):
    sizes = {"common": 5000, "some": 333, "few": 20, None: 7} | dict.fromkeys(range(200), 1)
    records = list(map(list, enumerate(label for label, size in sizes.items() for _ in range(size))))
    docs = pipe_of(tmp_path, records)
    parts = docs.random_split(SHARES, 0, stratify=1)
    assert sorted(chain(*parts), key=lambda record: record[0]) == records
    for part, share in zip(parts, SHARES.values(), strict=True):
        counts = Counter(label for _, label in part)
        assert all(abs(counts[label] - size * share) < 1 for label, size in sizes.items())
        assert abs(len(part) - len(records) * share) < 2
    common = [number for number, label in parts[1] if label == "common"]
    assert 2200 < np.mean(common) < 2800
    assert list(docs.random_split(SHARES, 1, target="valid", stratify=1)) != list(parts[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda docs: docs.unique(), cp.CorpusError, r"unique stopped at record 0 of .*records.jsonl.*text="),
        (lambda docs: docs.unique("body"), cp.CorpusError, "record 0 of .* no field 'body'"),
        (lambda docs: docs.unique("text"), cp.CorpusError, r"record 2 of .* got None.*filter\(\)"),
        (lambda docs: docs.unique({"text"}), TypeError, "text= must be a field"),
        (lambda docs: docs.unique("text", near=75), ValueError, "from 0.3 to 1"),
        (lambda docs: docs.unique("text", near=True), ValueError, "such as 0.75"),
        (lambda docs: docs.map(lambda r: r).unique(), cp.CorpusError, 'unique cannot fully compare.*version="1"'),
        (lambda docs: docs.flatmap().unique(), cp.CorpusError, r"after this chain's flatmap\(\).*save\(\)"),
        (lambda docs: docs.stream().unique(), cp.CorpusError, r"after this chain's stream\(\)"),
        (lambda docs: docs.take(2).unique("text").stream(), TypeError, r"unique\(\) needs an index"),
        (lambda docs: docs.decontaminate("a text"), TypeError, "such as a list"),
        (lambda docs: docs.decontaminate(docs), TypeError, "Item 0 of against"),
        (lambda docs: docs.decontaminate(iter(())), ValueError, "no texts"),
        (lambda docs: docs.decontaminate(["", "?"]), ValueError, "no texts with words"),
        (lambda docs: docs.decontaminate(cp.files(__file__)), TypeError, "Add a reader"),
        (lambda docs: docs.matches(), cp.CorpusError, r"decontaminate\(\)"),
        (lambda docs: docs.random_split(SHARES, 0, by="text", stratify="text"), ValueError, "not both"),
        (lambda docs: docs.random_split(SHARES, 0, by=dict), cp.CorpusError, "record 0 of .* texts, numbers"),
    ],
)
def test_errors_say_what_to_do(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(pipe_of(tmp_path, [{"text": "a"}, {"text": "b"}, {"text": None}]))


def test_a_filter_that_remembers_is_sent_to_unique(file):
    seen = set()
    lines = file("a\nb\n").read_lines().filter(lambda line: not (line in seen or seen.add(line)))
    lines.apply_sharding(2, 0)
    with pytest.raises(cp.CorpusError, match=r"use unique\(\)"):
        list(lines)
