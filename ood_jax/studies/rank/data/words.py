"""How names match, and what their words suggest: a task, a metric, a summary or a direction.

Words only raise a question or label a column. Whether a method or a task stays is up to the
numbers and the user's flags.
"""

import functools
import re
import shlex
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ood_jax.errors import unknown


def _any_of(words: str) -> str:
    return "(?:" + "|".join(words.split()) + ")"


_LOWER = _any_of(
    r"errs? errors? loss(?:es)? [nr]?r?mse rmsl?e rmsd maes? s?mape mase nll m?ece mce brier crps "
    r"perplexity ppl wer cer eer fid lpips regrets? fpr fnr forgetting gaps? drop distance bpd bpc "
    r"misclass\w* mistakes? failures? logloss xent crossentropy divergence deviance disparity epe "
    r"n?mae medae msle rmsep rmspe mspe wape rae rrse b?ce kld? mad absrel sqrel fehler wrong "
    r"(?:sq|abs|rel|mean)err(?:or)? err(?:or)?rate"
)
_HIGHER = _any_of(
    r"b?accs? accuracy accuracies wga f1 auc auroc aupr auprc m?iou dice precision recall r2 bleu "
    r"rouge\w? chrf meteor psnr ssim map ap\d+ ndcg mrr mcc kappa pearson spearman corr "
    r"correlation sensitivity specificity tpr tnr reward"
)
_MEASURE = rf"(?:{_LOWER}|{_HIGHER}|top\d)(?:@?\d+)?"
_MEAN = _any_of("avg ave average averaged mean overall all")
_WORST = _any_of(r"worst\w* wg")
_SPLIT = _any_of("test val valid validation dev train training id iid ood")
_QUALIFIER = _any_of(
    f"{_MEAN} {_WORST} {_SPLIT} rates? scores? balanced macro micro weighted official pooled final "
    "best last robust clean adv adversarial squared absolute abs log neg negative relative "
    "calibration classification excess"
)
_BAR = _any_of(
    r"± se sem sd std stds stde?v stderr(?:or)? stddev(?:iation)? standard(?:err|dev)\w*"
)
_SPREAD = _any_of(r"ci\d* var variance iqr")
# No benchmark has such a name, whereas Time, Size and Energy may be tasks.
_FACT = _any_of(
    r"[nm]?params? param\w*count parameters "
    r"[gmtkb]?flops? [gm]?macs [gm]?madds venue epochs? latency throughput "
    r"runtime fps lr learningrate batchsize weightdecay gpus? vram iterations iters timestamp "
    r"staleruns inwarmup δ ∆ speedup pvalue # nsamples hparams?"
)
_MAYBE_FACT = _any_of(
    "seeds clock walltime "
    "time size memory mem speed cost depth width layers steps? iter n num number no count samples "
    "runs index idx date resolution res dim batch bs tokens hours minutes seconds days wins diff "
    "difference dropout momentum lambda alpha temperature ref version published duration "
    "conference citations? reference delta improvement gain trials notes? comments? remarks?"
)
_UNIT = r"(?:ms|µs|secs?|mins?|hrs?|hours|days|[kmgt]i?b|k?wh|millions?|billions?|\w+/s(?:ec)?|\$)"
_HAS_UNIT = re.compile(rf"[(\[]\s*(?:{_UNIT}|(?-i:[sh]))\s*[)\]]|[\s_]{_UNIT}$", re.IGNORECASE)
_HAS_LETTER = re.compile(r"(?:[(\[]\s*([MBGK])\s*[)\]]|_([mbgks]))$")
_DOWN = r"↓|⬇|▼|⇓|\$?\\downarrow\$?|(?:lower|smaller|less)(?:[\s_]is|[\s_]the)?[\s_]better"
_UP = r"↑|⬆|▲|⇑|\$?\\uparrow\$?|(?:higher|larger|more)(?:[\s_]is|[\s_]the)?[\s_]better"
_MARKS = re.compile(rf"{_DOWN}|{_UP}|\ufe0f|(?<![\d\\])(?:in )?\\?%|\*\*", re.IGNORECASE)
_GAP = r"[\s_.-]*"
_WORD = re.compile(
    rf"top{_GAP}\d+|worst{_GAP}(?:group|case|region|domain|class)|cross{_GAP}entropy"
    rf"|(?:std|standard){_GAP}(?:err|dev)[a-z]*|learning{_GAP}rate|batch{_GAP}size|p{_GAP}value"
    rf"|weight{_GAP}decay|stale_runs|in_warm_up|{_SPLIT}(?={_MEASURE}\b)|[^\W_]+(?:@\d+)?|[±#∆]",
    re.IGNORECASE,
)
# Between digits a separator counts: 1-2 is not 12.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")
_CAMEL = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_SYNONYMS = {"acc": "accuracy", "err": "error", "errors": "error", "avg": "average"}
_SUMMARIES = {
    "mean": _MEAN,
    "deviation": _BAR,
    "median": "median",
    "least": f"min|minimum|{_WORST}",
    "most": "max|maximum|best",
    "sum": "totals?|sum",
}


def folded(name: str) -> str:
    """What is left of a name without its letter case and the separators between its words.

    >>> folded("Group DRO"), folded("group_dro"), folded("-90%")
    ('groupdro', 'groupdro', '-90%')
    """
    return _SEPARATOR.sub("", str(name).strip().casefold())


def find(name: str, choices: Collection[str], what: str) -> str:
    """The choice that is spelt like `name`."""
    for choice in choices:
        if folded(choice) == folded(name):
            return choice
    raise unknown(name, choices, what)


def is_among(name: str, names: Collection[str]) -> bool:
    """Whether one of `names` is spelt like `name`."""
    return folded(name) in map(folded, names)


def flag(field: str, names: Iterable[str]) -> str:
    """The flag that sets a field to these names, quoted so that it can be pasted into a shell.

    >>> flag("ignore", ["Params (M)"])
    "--config.ignore='Params (M)'"
    """
    items = (f'"{name}"' if "," in name else name for name in dict.fromkeys(names))
    return f"--config.{field}={shlex.quote(','.join(items))}"


class Heading(NamedTuple):
    """A column's name in parts: `PACS worst acc (se)` is PACS, `worst acc` and an error bar."""

    task: str
    metric: str = ""
    is_bar: bool = False


class _Word(NamedTuple):
    text: str
    start: int
    end: int

    def fits(self, pattern: str) -> bool:
        return re.fullmatch(pattern, self.text) is not None


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> tuple[_Word, ...]:
    words = []
    for found in _WORD.finditer(name):
        whole = _Word(re.sub(_GAP, "", found[0].casefold()), *found.span())
        parts = [
            _Word(part[0].casefold(), whole.start + part.start(), whole.start + part.end())
            for part in _CAMEL.finditer(found[0])
        ]
        known = f"{_MEASURE}|{_FACT}|{_BAR}|{_QUALIFIER}"
        splits = parts and len(parts[-1].text) > 2 and parts[-1].fits(f"{known}|time")
        words += parts if splits and not whole.fits(known) else [whole]
    return tuple(words)


def _has(name: str, pattern: str) -> bool:
    return any(word.fits(pattern) for word in _words(name))


def _without(name: str, words: list[_Word]) -> str:
    for word in sorted(words, key=lambda word: -word.start):
        name = f"{name[: word.start]} {name[word.end :]}"
    name = re.sub(r"[(\[][\W_]*[)\]]", " ", name)
    return re.sub(r"^(?:[\s_/:,.]|-(?!\d))+|[\s_/:,.-]+$", "", " ".join(name.split()))


def plain(name: str) -> str:
    """A name without its arrow and its percent sign.

    >>> plain("PACS (%) ↑"), plain("+90%")
    ('PACS', '+90%')
    """
    return _without(_MARKS.sub(" ", name), []) if _MARKS.search(name) else name


def heading(name: str, wanted: tuple[str, ...] = ()) -> Heading:
    """The parts of a column's name. The `wanted` metrics are known even if their words are not.

    >>> heading("PACS worst-group acc. (%)")
    Heading(task='PACS', metric='worst-group acc', is_bar=False)
    """
    name = plain(name)
    words = _words(name)
    if (words and words[-1].fits(_BAR)) or (len(words) > 1 and words[0].fits("std|stderr")):
        bar = words[-1] if words[-1].fits(_BAR) else words[0]
        return heading(_without(name, [bar]), wanted)._replace(is_bar=True)
    own = [word for word in words if word.fits(_MEASURE)]
    for metric in wanted:
        texts = {word.text for word in _words(plain(metric))}
        if texts <= {word.text for word in words}:
            own += [word for word in words if word.text in texts]
    if own:
        return _parted(name, [word for word in words if word in own or word.fits(_QUALIFIER)])
    has_mean = len(words) > 1 and words[-1].text == "mean"
    return Heading(_without(name, [words[-1]]) if has_mean else name)


def _parted(name: str, metric: list[_Word]) -> Heading:
    return Heading(_without(name, metric), " ".join(name[word.start : word.end] for word in metric))


def variant(name: str) -> Heading:
    """`CelebA worst` as a task and a metric, which it is if there is also a `CelebA avg`."""
    kinds = f"{_MEAN}|{_WORST}|{_SPLIT}|robust|clean"
    return _parted(name, [word for word in _words(name) if word.fits(kinds)])


def metric_key(metric: str) -> frozenset[str]:
    """What spellings of one metric share.

    >>> metric_key("Test Acc. (%)") == metric_key("accuracy")
    True
    """
    texts = {_SYNONYMS.get(word.text, word.text) for word in _words(plain(metric))}
    return frozenset(texts - {"test", "rate", "score", "mean"} or texts)


def without_split(metric: str) -> frozenset[str]:
    """The key of the test metric that goes with a training or validation metric."""
    splits = {"train", "training", "val", "valid", "validation", "dev"}
    return metric_key(metric) - splits or frozenset(["test"])


def arrow(name: str) -> int:
    """1 if a name says that higher is better, -1 if lower, and 0 if it does not say."""
    return bool(re.search(_UP, name, re.IGNORECASE)) - bool(re.search(_DOWN, name, re.IGNORECASE))


def leaning(name: str) -> int:
    """-1 if a name suggests an error, a loss or a cost, else 1 if an accuracy, and else 0."""
    costs = r"risks?|costs?|time|runtime|latency|rank|params|[gm]?flops|memory"
    is_complement = re.search(r"1\s*-\s*(?:acc|auc|f1|r2)", name.lower())
    if is_complement or _has(name, rf"(?:{_LOWER}|{costs})(?:@?\d+)?"):
        return -1
    return int(_has(name, rf"{_HIGHER}(?:@?\d+)?"))


def speaks_of_errors(title: str) -> bool:
    """Whether a file's name or title suggests an error or a loss. rank.csv does not."""
    return _has(title, rf"(?:{_LOWER}|risks?|costs?|runtimes?|latency)\d*") or arrow(title) < 0


def count(name: str) -> int:
    """How many words a name has."""
    return len(_words(plain(name)))


def is_bare(name: str) -> bool:
    """Whether a name is like `Mean` or `Mean of all methods`, and unlike `Mean Teacher`."""
    fillers = f"grand|of|over|across|the|methods|algorithms|models|{_MEASURE}"
    return sum(not word.fits(f"{fillers}|all") for word in _words(plain(name))[1:]) == 0


def is_plain_error(metric: str) -> bool:
    """Whether a metric is an error or a loss beyond doubt, unlike `error reduction`."""
    allowed = rf"{_LOWER}|(?!neg){_QUALIFIER}|top\d"
    is_plain = all(word.fits(allowed) for word in _words(plain(metric)))
    return is_plain and not metric.startswith("-") and _has(metric, f"(?!gap|drop){_LOWER}")


def is_unbounded(metric: str) -> bool:
    """Whether a metric is neither a fraction nor a percentage."""
    return _has(metric, r"loss(es)?|\w*mse|mae|nll|perplexity|ppl|fid|logloss|risk|regret|reward")


def summary(name: str) -> str | None:
    """The statistic that a name is like: mean, deviation, median, least, most or sum."""
    words = [word for word in _words(plain(name)) if not word.fits(f"{_MEASURE}|grand|of|scores?")]
    for statistic, pattern in _SUMMARIES.items():
        if words and words[0].fits(pattern) and len(words) == 1:
            return statistic
    is_mean = len(words) > 1 and any(words[at].fits(_MEAN) for at in (0, -1))
    return "mean" if is_mean else None


def fact(name: str) -> str | None:
    """Whether a name is that of a `year`, a `rank`, a `sure` fact of a method, or `maybe` one."""
    name = plain(name)
    words = _words(name)
    if _has(name, f"{_FACT}|{_SPREAD}") and not _has(name, "var"):
        return "sure"
    if _has(name, _MEASURE):
        return None
    for kind, pattern in (("year", "years?|yr"), ("rank", "ranks?|ranking|place|position")):
        if _has(name, pattern) and not re.search(r"\d", name):
            return kind
    letter = _HAS_LETTER.search(name)
    is_doubtful = _has(name, f"{_MAYBE_FACT}|var") and not re.search(r"\d", name)
    if _HAS_UNIT.search(name) or (is_doubtful and letter):
        return "sure"
    # Sketch (S) is a task and its initial.
    is_prefix = letter and letter[1] and letter[1] not in name[: letter.start()].upper()
    return "maybe" if (is_doubtful and len(words) < 4) or is_prefix else None
