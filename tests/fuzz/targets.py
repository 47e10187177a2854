"""Each fuzz target, with what starts it off. Coverage cannot see into a regex, but words can."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tests.fuzz import scrapes, wire


class Target(NamedTuple):
    check: Callable[[bytes], None]
    most_bytes: int
    samples: Sequence[bytes]
    words: Sequence[str]


TARGETS = {
    "scrape": Target(scrapes.check_any_bytes, 8192, [*scrapes.samples()], scrapes.WORDS),
    "valid-scrape": Target(
        scrapes.check_valid_pages,
        512,
        [bytes(range(256))],
        ['",name="b",namespace="n",node="x"} 1\n', '",id="1', ",name=", "\\", '"', "\n", "}"],
    ),
    "label-selector": Target(
        wire.check_label_selector,
        1024,
        [b"a=b,c!=d,!e,f", b"example.com/app in (x,y),tier notin (z,)", b"n>3,n<12,n>5", b"k" * 63],
        [" in ", " notin ", "!=", "==", "()", "a.b/", "9223372036854775807", "x" * 62],
    ),
    "field-selector": Target(
        wire.check_field_selector,
        1024,
        [b"metadata.name=a,metadata.namespace!=b", rb"metadata.name==a\,b\=c\\"],
        ["metadata.name", "metadata.namespace", "!=", "==", "\\,", "\\=", "\\\\"],
    ),
    "quantity": Target(
        wire.check_quantity,
        128,
        [b"250m", b"1.5Gi", b"-12e-3", b"+.5E", b"1E3", b"0.0000000001", b"9223372036854775807"],
        ["Ki", "Ei", "e100", "e-100", "0" * 20, "9" * 20, "\N{ARABIC-INDIC DIGIT ONE}"],
    ),
    "duration": Target(
        wire.check_duration,
        128,
        [b"1m30s", b"500ms", b"-1.5h", b"0", b".5us7ns", b"2562047h47m16.854s"],
        ["ns", "ms", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "59.9995s", "9" * 9],
    ),
}
