"""Seeded random requests: every command and flag, written well, oddly and wrongly."""

import base64
import random
from typing import Collection, Sequence, TypeVar

T = TypeVar("T")

PLAIN_KEYS = [b"k%d" % n for n in range(4)]
# Each could pass for a command, a reply, a flag, a number or the end of a line.
WORDS = b"noreply END get VALUE mn 0 -1 b q HTTP/1.1".split() + [b"\r", b"k0\r"]
KEYS = PLAIN_KEYS + WORDS + [b"\x01\t\x7f", "clé".encode(), b"x" * 250]
BINARY_KEYS = [b"two words", b"\x00\xff", b"a\r\nEN", b"\n" * 186]
LONG_KEY = b"y" * 251

# Stands for the token that the key last had, which differs from one server to another.
CAS_TOKEN = b"<cas of %s>"

# Far enough apart that the seconds a test takes can be rounded away.
LIFETIMES = [b"0", b"0", b"5000", b"90000", b"5000", b"90000", b"-1"]
# Nothing is all white space or counts past 2**63: memcached's `incr` reads beyond such a value.
VALUES = [b"", b"0", b"7", b"41", b"9" * 20, b"12 ", b"text", b"\x00\x80"]
VALUES += [b"END\r\n", b"VALUE k0 0 1\r\nx\r\nEND", b"delete k1", b"SERVER_ERROR no"]
BAD_NUMBERS = [b"x", b"0.2", b"1e3", b"0x10", b"-", b"+", b"--1", b"1x", b"9" * 20, b"\xb2", b"\t"]
STORAGE = [b"set", b"set", b"set", b"add", b"replace", b"append", b"prepend", b"cas"]
META_FLAGS = {
    b"mg": "cCfhklOqstuvvvNRTE",
    b"ms": "cCFIkOqsTMNE",
    b"md": "CIkOqTEx",
    b"ma": "CNJDTMqOtcvkE",
}
ALL_META_FLAGS = "cfhklqstuvxCDEFIJLMNOPRT"
MODES = {b"ms": "EAPRS", b"ma": "I+D-"}
NONSENSE = [b"", b" ", b"\r", b"g", b"GET k0", b"getx k0", b"mx k0", b"m", b"bogus", b"\xff\xfe"]
NONSENSE += [b"get", b"gat", b"gat 0", b"gats x k0", b"mg", b"ms", b"ms k0", b"md", b"ma", b"me"]
NONSENSE += [b"\x00get k0", b"verbosity", b"verbosity x", b"flush_all x", b"flush_all 0 0 0"]
NONSENSE += [b"set k0 0 0 -1", b"ms k0 -1", b"set k0 0 0 2147483647", b"stats nothing", b"mn x"]


class Traffic:
    """
    `mischief` is the chance that each part of a request is odd or malformed. `unused` names what to
    leave out: "meta" for all meta commands, a flag such as "E", or one command's such as "ms s".
    """

    def __init__(self, seed: int, mischief: float, unused: Collection[str] = ()) -> None:
        self.random = random.Random(seed)
        self.mischief = mischief
        self.unused = set(unused)
        # A broken line that ends in HTTP/ closes the connection, and memcached drops its replies.
        self.keys = [key for key in KEYS if not (mischief and key.startswith(b"HTTP/"))]
        self.counters: list[bytes] = []
        self.version = 2**60  # above every token that a server or the proxy makes up

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def odd(self) -> bool:
        return self.chance(self.mischief)

    def pick(self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def number(self, *usual: bytes) -> bytes:
        text = self.pick(usual)
        if self.odd():
            return self.pick(BAD_NUMBERS)
        if self.odd():
            return self.pick([b"+%s", b"000%s", b"\t%s", b"%s\tx", b"%s\r"]) % text
        return text

    def keys_for(self, verb: bytes, keys: list[bytes]) -> list[bytes]:
        """
        memcached counts in place, and pads with spaces, only if no unsent reply holds the item.
        That depends on timing, so one pipeline never both reads a key and counts with it.
        """
        if verb in (b"incr", b"decr", b"ma"):
            return [key for key in keys if key in self.counters]
        if verb in (b"get", b"mg"):
            return [key for key in keys if key not in self.counters]
        return keys

    def key(self, verb: bytes) -> bytes:
        return LONG_KEY if self.odd() else self.pick(self.keys_for(verb, self.keys))

    def value(self) -> bytes:
        if self.chance(0.03):
            return self.pick([b"v", b"w"]) * self.pick([1000, 16384, 70000])
        return self.pick(VALUES)

    def block(self, value: bytes) -> bytes:
        return value + (self.pick([b"\n\r", b"xx\r\n", b"\rx\n"]) if self.odd() else b"\r\n")

    def client_flags(self) -> bytes:
        return b"4294967297" if self.odd() else self.number(b"0", b"1", b"4294967295")

    def delta(self) -> bytes:
        return self.number(b"0", b"1", b"50", b"4294967296")

    def token(self, key: bytes) -> bytes:
        if self.odd():
            return self.pick([*BAD_NUMBERS, b"-1"])
        return b"0" if self.chance(0.1) or key == LONG_KEY else CAS_TOKEN % key.hex().encode()

    def line(self, words: list[bytes]) -> bytes:
        if self.odd():
            return self.pick([b"", b"  "]) + b"  ".join(words) + self.pick([b" \r\n", b"\n"])
        return b" ".join(words) + b"\r\n"

    def classic_line(self, words: list[bytes]) -> bytes:
        if self.chance(0.2):
            words.append(b"noreply")
        if self.odd():
            words = self.pick([words[:-1], [*words, b"0"], [*words, b"x", b"noreply"]])
        if words and self.odd():
            words[-1] += b"\x00 ignored"
        return self.line(words)

    def retrieval(self) -> bytes:
        words = [self.pick([b"get", b"get", b"gets", b"gat", b"gats"])]
        if words[0].startswith(b"gat"):
            words.append(self.number(*LIFETIMES))
        count = self.pick([1, 1, 1, 2, 5, 30])
        return self.line(words + self.random.choices(self.keys_for(b"get", self.keys), k=count))

    def storage(self) -> bytes:
        verb = self.pick(STORAGE)
        key, value = self.key(verb), self.value()
        words = [verb, key, self.client_flags(), self.number(*LIFETIMES)]
        words.append(self.number(b"%d" % len(value)))
        if verb == b"cas":
            words.append(self.token(key))
        return self.classic_line(words) + self.block(self.runnable(value))

    def runnable(self, value: bytes) -> bytes:
        """A refused block runs as commands, so it must not look like one over-long line."""
        if self.mischief and len(value) > 1000:
            return b"\n".join(value[:999] for _ in range(len(value) // 1000 + 1))[: len(value)]
        return value

    def update(self) -> bytes:
        verb = self.pick([b"incr", b"decr", b"touch", b"delete"])
        key = self.key(verb)
        if verb == b"delete":
            return self.classic_line([verb, key, *([self.number(b"0")] * self.chance(0.2))])
        argument = self.number(*LIFETIMES) if verb == b"touch" else self.delta()
        return self.classic_line([verb, key, argument])

    def meta_flag(self, verb: bytes, key: bytes, letter: str) -> bytes:
        if letter in "NRT":
            argument = self.number(*LIFETIMES) if letter != "R" else self.number(b"10", b"9000")
        elif letter in "DJ":
            argument = self.delta()
        elif letter == "C":
            argument = self.token(key)
        elif letter == "E":
            self.version += 1
            argument = self.number(b"%d" % self.version)
        elif letter == "F":
            argument = self.client_flags()
        elif letter == "M":
            mode = (
                self.pick(["", "X", "SS", "s"]) if self.odd() else self.pick(MODES.get(verb, "S"))
            )
            argument = mode.encode()
        elif letter in "OPL":
            # memcached runs `mg` and `ma` before it refuses a long token, and the proxy does not.
            too_long = verb in (b"ms", b"md") and self.odd()
            argument = b"o" * 32 if too_long else self.pick([b"", b"1", b"c5", b"o" * 31])
        else:
            argument = b"junk" * self.odd()
        return letter.encode("latin-1") + argument

    def meta_key(self, verb: bytes) -> tuple[bytes, bytes, list[bytes]]:
        """The key, how it is written, and the flag that says so."""
        if self.chance(0.75):
            key = self.key(verb)
            return key, key, []
        key = self.pick(self.keys_for(verb, self.keys[:-1] + BINARY_KEYS))
        written = base64.b64encode(key)
        if self.odd():
            return LONG_KEY, self.pick([b"!!!!", b"abc", b"====", b"a==="]), [b"b"]
        return key, written, [b"b"]

    def meta(self) -> bytes:
        verb = self.pick([b"mg", b"mg", b"ms", b"ms", b"md", b"ma"])
        key, written, flags = self.meta_key(verb)
        known = ALL_META_FLAGS if self.chance(0.15) else META_FLAGS[verb]
        count = self.pick([15, 16, 17, 18, 22]) if self.odd() else self.random.randrange(6)
        letters = list(dict.fromkeys(self.random.sample(known, min(count, len(known)))))
        letters = [x for x in letters if not self.unused & {x, f"{verb.decode()} {x}"}]
        if self.odd():
            letters.append(self.pick([*letters, "Y", "z", "1", "\x7f", "\xe9"]))
        flags += [self.meta_flag(verb, key, letter) for letter in letters]
        self.random.shuffle(flags)
        if verb != b"ms":
            return self.line([verb, written, *flags])
        value = self.value()
        length = self.number(b"%d" % len(value))
        return self.line([verb, written, length, *flags]) + self.block(self.runnable(value))

    def other(self) -> bytes:
        if self.chance(0.05):
            return self.classic_line([b"flush_all", *([self.number(b"0")] * self.chance(0.5))])
        if self.chance(0.2):
            return self.classic_line([b"verbosity", self.number(b"0")])
        if "meta" in self.unused:
            return self.retrieval()
        if self.chance(0.5):
            return self.line([b"mn"])
        _, written, flags = self.meta_key(b"me")
        # 1.6.45 overlooks a b that is the last word.
        return self.line([b"me", written, *flags * (1 if self.odd() else 2)])

    def request(self) -> bytes:
        if self.odd():
            return self.pick(NONSENSE) + b"\r\n"
        kinds = [self.retrieval, self.storage, self.update, self.meta, self.other]
        return self.random.choices(kinds, [4, 5, 3, 0 if "meta" in self.unused else 10, 1])[0]()

    def pipeline(self) -> list[bytes]:
        self.counters = self.random.sample(self.keys, 6) + self.random.sample(BINARY_KEYS, 1)
        requests = [self.request() for _ in range(self.pick([1, 5, 30, 30, 200]))]
        # Only ever first: memcached drops the unsent replies that come before this error.
        if self.odd():
            requests.insert(0, self.line([b"get", self.pick(self.keys), LONG_KEY]))
        return requests

    def fragments(self, data: bytes) -> list[bytes]:
        count = min(len(data), self.pick([0, 0, 3, 40]))
        cuts = [0, *sorted(self.random.sample(range(len(data)), count)), len(data)]
        return [data[start:end] for start, end in zip(cuts, cuts[1:])]
