"""Text whose encoding is not named is read as UTF-8 or Windows-1252, or else refused."""

import re
from pathlib import Path

#: All but the first two are told from those, so as not to be garbled, and are read only when named.
_CANDIDATES = (
    "utf-8 cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp866 koi8-r "
    "cp932 gb18030 cp949 big5"
)
#: A lead in confidence that is smaller than this is chance.
_LEAD = 0.006
#: The detector goes by all of the text, and English words in a table outweigh a few foreign ones.
#: So its answer is checked for spellings that Western languages lack. A stray one is allowed.
_MISSPELT = re.compile(
    r"""
    [a-z][³¹¿¯¾¼£¥¡±¶][a-zà-ÿ] | [a-z]{3}[³¹¿¾] | [£¯¥](ó|[a-zà-ÿ]{4})  # signs for letters
    | \bœ[b-df-hj-tv-z] | ñ(?![aeiouáéíóú]) | [a-z]{2}æ\b  # Polish, Croatian
    | õ(?!e) | û\b(?<!dû)  # Hungarian
    | \bð | [a-z]þ | [âîûç]\w*ð | ý\w*ý | \b[a-z]î[gjdkbz]  # Baltic, Turkish
    | è[aeiouk] | ì[a-z] | [áíóú]\w*[èùû] | [èùû]\w*[áíýóú] | ø\w*[áíý]  # Czech, Slovak, Slovene
    | ã[b-df-hj-np-rt-z] | [a-z]{2}º[a-z]  # Romanian
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WORDS_FOR_A_STRAY = 12
#: Without accented letters or runs of signs, only the likes of £12 and 20°C are left to misread.
_FOREIGN = re.compile(r"[À-ÖØ-öø-ÿŒœŠšŽžŸ]|[^\0-\x7f]{3}")


def detect(path: Path, sample: bytes) -> str:
    """Return the encoding of a file, from a stretch of it that is not plain ASCII."""
    import chardet

    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_CANDIDATES.split(), compat_names=False
    )
    if guesses[0]["encoding"] == "utf-8":
        return "utf-8"
    text = sample.decode("cp1252", "replace")
    # Encodings that give the same text are no rivals.
    alike = (g for g in guesses if sample.decode(g["encoding"] or "ascii", "replace") == text)
    lead = guesses[0]["confidence"] - next((g["confidence"] for g in alike), 0)
    words = [word for word in set(re.findall(r"[a-zA-Z\x80-\uffff]+", text)) if not word.isascii()]
    misspelt = sum(bool(_MISSPELT.search(word[:40])) for word in words)
    if _WORDS_FOR_A_STRAY * misspelt > len(words) or (lead > _LEAD and _FOREIGN.search(text)):
        raise ValueError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text: pass --encoding")
    return "cp1252"
