"""What a column's header means. This is the one vocabulary for tables of predictions, of objects and of cases.

A header is judged in three ways: by a `Name` that it is as a whole, by a `Word` that it holds, and by its `Role`.
"""

import re
from collections.abc import Collection
from enum import Enum
from functools import cached_property

from medbench.data.classes import comparable
from medbench.io.table import plain


class Name(Enum):
    """Patterns for a whole header, without its case, spaces and punctuation, that can mean only one thing."""

    ID = "id|ids|caseid|imageid|sampleid|case|image|filename|file|path|uid"
    PATIENT = r"(anon|pseudo)?(patient|subject|participant|person|pat|subj)s?(u?id|no|nr|num|number|code|key|name)?|mrn"
    # In a table of cases.
    FILE = "path|filepath|imagepath|filename|file|image|record|frontal|image1"
    VIEW = "image2|path2|lateral|secondview"
    MASK = "mask|maskpath|maskfile|segmentation|seg"
    LABEL = "label|labels|class|target"
    TEXT = "text|report|findings|caption"
    SPLIT = "split|set|subset"
    SPACING = "spacing|spacingmm|pixelsize|pixelsizemm"
    # In a table of objects. The names of coordinates are with their reader.
    IMAGE = r"(image|img|file|sopinstance)(file)?(u?ids?|name|path|index|idx|no|number)?|path|fname"
    CLASS = (
        r"(pred|predicted|true|gt|object|box|finding|lesion)?(labels?|class(es)?|category|cls)(names?|ids?|idx|index)?"
    )
    USUALLY_CLASS = "name|finding|findings|target"
    CONFIDENCE = r".*(score|conf|confidence|prob|proba|probability|probabilitie|logit|objectness)s?|p"

    @property
    def spellings(self) -> tuple[str, ...]:
        """Return the alternatives of a pattern that only lists them."""
        return tuple(self.value.split("|"))


class _Words(Enum):
    def __init__(self, words: str) -> None:
        self.words = frozenset(words.split())


class Role(_Words):
    """The part that a column plays beside predictions. Where a header's words fit several, the first one holds."""

    SCORE = "score scores prob probs proba probas probability probabilities p logit logits softmax sigmoid likelihood"
    CONFIDENCE = "confidence confidences conf certainty"
    PREDICTED = "pred preds predict predicted prediction predictions hat output outputs decision argmax generated"
    TRUE = "true truth ground gt actual gold reference references ref observed"
    LABEL = "label labels target targets y"
    KIND = "class classes cls category diagnosis dx finding findings outcome grade"  # may also describe the case
    ID = "id ids uid uuid image img file filename fname path filepath case sample name index idx row"
    OTHER = "correct loss entropy uncertainty std variance threshold latency seconds epoch seed split patient subject"
    UNKNOWN = ""


class Word(_Words):
    """Words that say something more of a column, whatever its role."""

    CLASS = "class label category diagnosis grade stage"
    PROPERTY = f"""
        age sex gender race ethnicity weight height bmi width size spacing rows location localization note notes
        site hospital centre center institution country scanner manufacturer modality date time year month
        fold view frontal ap slice frame rad reader rater annotator {CLASS}
    """  # of a case, which is then neither its id nor its patient
    PERSON = "patient subject"
    HOLDER = f"{PERSON} case accession"  # of several cases
    NUMBERING = "id uid no nr number code"
    KEY = f"id no nr number {PERSON}"  # beside a word of another role, as in prediction_id
    ROW = "index idx row level unnamed 0"
    PART = "slice frame z view laterality"  # of a scan or a study, each an image of its own
    POLARITY = "no non not yes true false"
    PERCENT = "percent percentage pct"
    SHARE = "prob probability confidence"  # which is a percentage if it passes 50
    LOGIT = "logit logits"
    BEFORE_CLASS = "p prob probs proba probability class"  # so that a number after it is no model's or fold's
    GENERATED = "generated hypothesis candidate"
    TEXT = "report reports text caption"
    # In a table of cases, which holds no predictions.
    MASK = "mask masks seg segmentation label annotation gt truth"
    TARGET = "label labels class classes target truth gt"
    FINDING = f"{TARGET} diagnosis dx finding category grade level stage outcome disease"
    ONLY_FINDING = f"{FINDING} name id true ground"
    NO_FINDING = "male female id index train training val valid validate validation dev test testing"


SCORES = (Role.SCORE, Role.CONFIDENCE)
PREDICTIONS = (*SCORES, Role.PREDICTED)
LABELS = (Role.TRUE, Role.LABEL, Role.KIND)
NOT_PREDICTIONS = (Role.TRUE, Role.OTHER, Role.ID)
# Where a file's structure leaves its header row in doubt, these show it.
USUAL_HEADERS = (
    *Name.ID.spellings,
    *("label", "labels", "truth", "ytrue", "truelabel", "target", "groundtruth", "class", "category"),
    *("score", "scores", "probability", "prob", "probs", "yscore", "yprob", "confidence", "logit"),
    *("prediction", "pred", "predicted", "ypred", "predictedlabel"),
)
_KNOWN = frozenset().union(*(role.words for role in Role)) - {"p"}
_FILLERS = {"class", "cls", "id", "idx", "index", "name", "value", "of", "for", "max", "top", "percent", "pct"}
_AFFIXES = _FILLERS.union(*(role.words for role in (*PREDICTIONS, Role.TRUE, Role.LABEL))) - {"true"}
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*|\d+")


class Header:
    """What a header says by itself. It prints as the header."""

    def __init__(self, header: str) -> None:
        self.header = header

    def __str__(self) -> str:
        return self.header

    @cached_property
    def plain(self) -> str:
        return plain(self.header)

    @cached_property
    def written(self) -> list[str]:
        """Return the words in lower case, so that `PatientID` and `patient_id` have the same."""
        return [word.casefold() for word in _TOKEN.findall(self.header)]

    @cached_property
    def words(self) -> set[str]:
        """Return those words, and both halves of any two known ones that were run together, as in `ytrue`."""
        words = set(self.written)
        halves = ({word[:at], word[at:]} for word in words - _KNOWN for at in range(1, min(len(word), 12)))
        return words.union(*(pair for pair in halves if pair <= _KNOWN))

    def is_named(self, name: Name) -> bool:
        return bool(re.fullmatch(name.value, self.plain))

    def says(self, *kinds: _Words) -> bool:
        return any(self.words & kind.words for kind in kinds)

    def spells(self, *kinds: _Words) -> bool:
        """Tell whether it says so in a word that stands apart, as `label` does in `pred_label` but not `predlabel`."""
        return any(kind.words.intersection(self.written) for kind in kinds)

    @cached_property
    def role(self) -> Role:
        role = next(filter(self.says, Role), Role.UNKNOWN)
        if role in (Role.ID, Role.UNKNOWN) and self.spells(Word.PROPERTY):
            return Role.OTHER
        if role in SCORES and self.says(Role.TRUE) and self.says(Role.LABEL, Role.KIND) and "y" not in self.words:
            return Role.OTHER  # the probability of the true class, which the model alone does not know
        return role

    @cached_property
    def subject(self) -> str:
        """Return the header without the words at its ends that give its role: `melanoma` in `P(melanoma)`."""
        tokens = list(_TOKEN.finditer(self.header))
        affixes = _AFFIXES | {"true"} if self.role is Role.TRUE else _AFFIXES
        kept = [at for at, word in enumerate(self.written) if word not in affixes]
        if re.search(r"(?<![a-z])top[\W_]?\d", self.header, re.IGNORECASE):
            return ""  # a rank, and no class
        if not kept or (len(tokens) == 1 and len(self.words) > 1 and self.role is not Role.UNKNOWN):
            return ""
        start = tokens[kept[0] - 1].end() if kept[0] else 0
        end = tokens[kept[-1] + 1].start() if kept[-1] + 1 < len(tokens) else len(self.header)
        text = self.header[start:end]
        text = re.sub(r"^(?:[\s_:.=(\[]+|-)", "", text) if start else text
        text = re.sub(r"(?:[\s_:.(\[]+|-)$", "", text) if end < len(self.header) else text
        return text.rstrip(")]") if start and not re.search(r"[(\[]", text) else text

    def names_among(self, classes: Collection[str]) -> str | None:
        """Return the part of the header that names one of these comparable classes."""
        for text in (self.header, self.subject):
            if comparable(text) in classes:
                return text
        if self.says(Word.POLARITY):
            return None
        tokens = list(_TOKEN.finditer(self.header))[:12]
        spans = [self.header[first.start() : last.end()] for at, first in enumerate(tokens) for last in tokens[at:]]
        named = [text for text in spans if comparable(text) in classes and not text.isdigit()]
        return max(named, key=len, default=None)
